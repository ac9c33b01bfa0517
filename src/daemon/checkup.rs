//! Answers `labharness doctor`, for what only the daemon can know: it has the ports, and its own rights.

use std::time::{Duration, Instant};

use nix::unistd::{Gid, getgroups};

use super::front_desk::FrontDesk;
use crate::console::{Identity, Surroundings};
use crate::guard::{Request, Snapshot};
use crate::instrument;
use crate::model::Cache;
use crate::rules::Doubt;
use crate::site::lookup;

/// For the first poll of a daemon that has just started.
const FIRST_READING: Duration = Duration::from_secs(2);

impl FrontDesk {
    pub(super) fn surroundings(&self) -> Surroundings {
        let groups = [Gid::effective()].into_iter().chain(getgroups().unwrap_or_default());
        Surroundings {
            groups: groups.map(Gid::as_raw).collect(),
            has_priority: instrument::can_have_priority(),
            cache: Cache::from_env().root().into(),
            site: Surroundings::digest(&self.site),
        }
    }

    /// The query takes its turn on the bus like any read.
    pub(super) fn identify(&self, name: &str) -> Result<Identity, String> {
        let (site, instrument) = (&self.site, lookup("instrument", &self.site.rig.instruments, name)?);
        let channel = site.rig.channels.values().find(|channel| channel.instrument == name);
        if let Some(channel) = channel.filter(|_| instrument.driver.identity.is_some()) {
            self.guard.ask(Request::Identify { channel: channel.name.clone() }).map_err(|refusal| {
                let refusal = refusal.to_string();
                refusal.strip_prefix(&format!("{}: ", channel.name)).unwrap_or(&refusal).to_owned()
            })?;
            return Ok(Identity::Answered(self.guard.identity(name).unwrap_or_default()));
        }
        let polled: Vec<_> = site.polled().into_iter().filter(|it| site.rig.channels[*it].instrument == name).collect();
        let doubts = |snapshot: &Snapshot| -> Vec<_> {
            let senses = snapshot.readings.at(site, Instant::now());
            polled.iter().filter_map(|channel| senses.sample(channel).err()).collect()
        };
        self.guard.wait_for(FIRST_READING, |snapshot| doubts(snapshot).is_empty());
        let doubts = doubts(&self.guard.snapshot());
        let blind = doubts.iter().find_map(|doubt| if let Doubt::Blind(it) = doubt { Some(&it.message) } else { None });
        match blind {
            Some(message) => Err(message.clone()),
            None if doubts.len() == polled.len() => Ok(Identity::Unasked),
            None => Ok(Identity::Polled),
        }
    }
}
