//! Parses a site's files into typed values, with every name resolved and every quantity converted.
//!
//! Whether the profile protects enough is judged by `rules`, and whether the skills run by `procedure`.

pub mod broker;
pub mod bus;
pub mod capability;
pub mod config;
pub mod credentials;
pub mod delegates;
pub mod driver;
pub mod example;
pub mod expr;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod level;
pub mod monitoring;
pub mod profile;
pub mod rig;
pub mod schedule;
pub mod skill;
mod source;
pub mod storage;
pub mod tools;
pub mod units;
pub mod web;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;

use self::capability::Capability;
use self::config::Config;
pub use self::level::{Level, Relation, Test};
use self::profile::Profile;
use self::rig::Rig;
use self::skill::{Action, Skill};
pub use self::source::{Error, Files, Place, decode, lookup, read};

pub const MAIN_FILE: &str = "labharness.toml";

/// A loaded site.
#[derive(Debug)]
pub struct Site {
    pub files: Files,
    /// The top of `labharness.toml`.
    pub place: Place,
    pub config: Config,
    pub rig: Rig,
    pub profile: Profile,
    pub skills: IndexMap<String, Skill>,
    pub capabilities: IndexMap<String, Capability>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SkillsFile {
    #[serde(default)]
    skills: IndexMap<String, Skill>,
    #[serde(default)]
    capabilities: IndexMap<String, Capability>,
}

impl Site {
    pub fn load(mut files: Files) -> Result<Self, Error> {
        let (config, main): (Config, _) = files.parse(MAIN_FILE)?;
        config.check(&main)?;
        let rig = Rig::load(&mut files, &config)?;
        let profile = Profile::load(&mut files, &config.files, &rig)?;

        let (mut skills, mut capabilities) = (IndexMap::new(), IndexMap::new());
        for name in &config.files.skills {
            let (file, place): (SkillsFile, _) = files.parse(name)?;
            for (name, skill) in file.skills {
                let place = place.key("skills").key(&name);
                place.define(&mut skills, name, Skill { place: place.clone(), ..skill })?;
            }
            for (name, capability) in file.capabilities {
                let place = place.key("capabilities").key(&name);
                place.define(&mut capabilities, name, Capability { place: place.clone(), ..capability })?;
            }
        }
        let mut site = Self { files, place: main, config, rig, profile, skills, capabilities };
        site.adopt_tools()?;
        site.adopt_commissions()?;
        site.skills.iter().try_for_each(|(name, skill)| skill.check(name, &site))?;
        site.check_tools()?;
        site.check_delegates()?;
        site.capabilities.values().try_for_each(|capability| capability.check(&site))?;
        for (id, caller) in &site.config.callers {
            let place = site.place.key("callers").key(id).key("capabilities");
            for name in caller.capabilities.iter().filter(|name| *name != "*") {
                place.find("capability", &site.capabilities, name)?;
            }
        }
        Ok(site)
    }

    /// Refuses a reading with the name of an output that `holds` something else.
    fn reserve_output(&self, output: &str, holds: &str) -> Result<(), Error> {
        self.skills.values().flat_map(Skill::placed_steps).try_for_each(|(place, step)| {
            let is_free = !matches!(&step.action, Action::Read { name, .. } if name == output);
            place.require(is_free, format_args!("`{output}` holds {holds}; give this reading another name"))
        })
    }

    /// A path named in a site file, which is relative to the site's folder. A credential of that name comes first.
    pub fn path(&self, named: impl AsRef<Path>) -> PathBuf {
        credentials::locate(self.files.root(), named.as_ref())
    }

    pub fn is_simulated(&self) -> bool {
        self.config.simulation.is_some()
    }

    /// Seconds of process time in one real second. Always 1 on a real site.
    pub fn speed(&self) -> f64 {
        self.config.simulation.as_ref().map_or(1.0, |simulation| simulation.speed)
    }

    /// How long a stretch of process time really takes.
    pub fn real(&self, process: Duration) -> Duration {
        process.div_f64(self.speed())
    }

    /// The channels that are read continuously: those that the profile or a waiting skill watches.
    pub fn polled(&self) -> BTreeSet<&str> {
        let waited_on = self.skills.values().flat_map(Skill::watched_channels);
        let named = self.profile.channels().chain(waited_on);
        named.filter(|name| self.rig.channels[*name].spec.can_be_polled()).collect()
    }
}
