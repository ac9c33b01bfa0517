//! The box's state in Prometheus's text format. Dashboards depend on its names: add, but don't change.

use prometheus::{GaugeVec, IntCounter, Opts, Registry, Result, TextEncoder};
use serde::Serialize;
use strum::VariantArray;

use super::alarms::Kind;
use super::picture::{Office, Picture};
use crate::hcp::{Mode, State, WaitingFor};
use crate::session::Room;
use crate::site::Site;

/// Made afresh for each scrape, so that what is stale or withheld is absent, and not stuck at its last value.
struct Page(Registry);

/// `parts` are the parts of the monitoring, each with whether it works.
pub fn render(site: &Site, picture: &Picture, parts: &[(String, bool)]) -> Result<String> {
    let page = Page(Registry::new_custom(Some("labharness".into()), None)?);
    let labels = [env!("CARGO_PKG_VERSION").into(), picture.callee.to_string(), picture.simulated.to_string()];
    page.gauges("info", "Which box this is.", ["version", "callee", "simulated"], [(labels, 1)])?;
    page.guard(site, picture)?;
    page.readings(picture)?;
    page.alarms(picture)?;
    let parts = parts.iter().map(|(name, works)| ([name.clone()], *works));
    page.gauges("monitoring_up", "Whether a webhook, MQTT or this listener works.", ["part"], parts)?;
    page.gauge("store_up", "Whether the store answers.", picture.office.is_some())?;
    picture.office.iter().try_for_each(|office| page.office(site, office))?;
    TextEncoder::new().encode_to_string(&page.0.gather())
}

impl Page {
    fn guard(&self, site: &Site, picture: &Picture) -> Result<()> {
        self.gauge("guard_cycle_age_seconds", "Time since the guard last looked at the rig.", picture.guard_age_s)?;
        self.gauge("latched", "Whether a trip is latched.", !picture.latched.is_empty())?;
        let causes = picture.latched.iter().map(|cause| ([cause.clone()], 1));
        self.gauges("latched_cause", "Each cause that is latched.", ["cause"], causes)?;
        let hazards = site.profile.hazards.keys().map(|hazard| ([hazard.clone()], picture.live.contains(hazard)));
        self.gauges("hazard_live", "Whether a hazard isn't verified to be off.", ["hazard"], hazards)?;
        let trips = IntCounter::new("trips_total", "Times that the rig has latched since the daemon started.")?;
        trips.inc_by(picture.trips);
        self.0.register(Box::new(trips))
    }

    fn readings(&self, picture: &Picture) -> Result<()> {
        let all = || picture.readings.iter();
        let values =
            all().filter_map(|(name, it)| Some(([name.clone(), it.unit.clone().unwrap_or_default()], it.value?)));
        self.gauges("reading", "A channel's value, unless it is stale or withheld.", ["channel", "unit"], values)?;
        let stale = all().map(|(name, it)| ([name.clone()], it.stale));
        self.gauges("reading_stale", "Whether a channel lacks a sound reading.", ["channel"], stale)?;
        let ages = all().filter_map(|(name, it)| Some(([name.clone()], it.age_s?)));
        self.gauges("reading_age_seconds", "Time since a channel was last read.", ["channel"], ages)?;
        self.gauge("readings_withheld", "Whether the readings may be a secret task's.", picture.readings_withheld)
    }

    fn alarms(&self, picture: &Picture) -> Result<()> {
        let count = |kind: Kind, is_acknowledged: bool| {
            let alarms =
                picture.alarms.iter().filter(|it| (it.kind, it.acknowledged_by.is_some()) == (kind, is_acknowledged));
            ([word(kind), is_acknowledged.to_string()], alarms.count() as f64)
        };
        let counts = Kind::VARIANTS.iter().flat_map(|&kind| [count(kind, false), count(kind, true)]);
        self.gauges("alarms", "Open alarms.", ["kind", "acknowledged"], counts)
    }

    fn office(&self, site: &Site, office: &Office) -> Result<()> {
        let sessions = || office.sessions.iter();
        // A closed session stays until its sample has been unloaded.
        let states = [
            State::Pending,
            State::Running,
            State::Paused,
            State::Aborting,
            State::Completed,
            State::Failed,
            State::Aborted,
        ]
        .map(|state| ([word(state)], sessions().filter(|it| it.state == state).count() as f64));
        self.gauges("sessions", "Live sessions.", ["state"], states)?;
        let waits = [WaitingFor::Approval, WaitingFor::Operator]
            .map(|whom| ([word(whom)], sessions().filter(|it| it.waiting_for == Some(whom)).count() as f64));
        self.gauges("sessions_waiting", "Sessions that wait for a person.", ["waiting_for"], waits)?;
        let backlog = |caller| office.undelivered.get(caller).map_or(0.0, |count| *count as f64);
        let callers = site.config.callers.keys().chain(office.undelivered.keys());
        let backlogs = callers.map(|caller| ([caller.to_string()], backlog(caller)));
        self.gauges("undelivered_messages", "Messages that the broker has yet to take.", ["caller"], backlogs)?;
        let broker = office.broker_connected.map(|is_connected| ([], is_connected));
        self.gauges("broker_connected", "Whether the broker takes commands and messages.", [], broker)?;
        self.gauge("disk_free_bytes", "Free space on the disk that holds the state.", office.free_bytes as f64)?;
        self.gauge("disk_low", "Whether new tasks are refused for want of space.", office.room != Room::Ample)?;
        let modes =
            [Mode::Full, Mode::Offline, Mode::NoModel, Mode::ReadOnly].map(|it| ([word(it)], it == office.mode));
        self.gauges("mode", "What the box can do now.", ["mode"], modes)
    }

    fn gauge(&self, name: &str, help: &str, value: impl Into<f64>) -> Result<()> {
        self.gauges(name, help, [], [([], value)])
    }

    fn gauges<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([String; N], impl Into<f64>)>,
    ) -> Result<()> {
        let gauges = GaugeVec::new(Opts::new(name, help), &labels)?;
        for (labels, value) in rows {
            gauges.get_metric_with_label_values(&labels)?.set(value.into());
        }
        self.0.register(Box::new(gauges))
    }
}

/// A term as the JSON spells it.
fn word(term: impl Serialize) -> String {
    serde_json::json!(term).as_str().unwrap_or_default().into()
}
