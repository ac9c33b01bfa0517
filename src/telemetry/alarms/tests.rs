use super::Change::*;
use super::*;

/// Alarms that repeat each minute, and the time at which they began.
struct Night(Alarms, Instant);

impl Night {
    fn new() -> Self {
        Self(Alarms::new(Duration::from_secs(60), 1), Instant::now())
    }

    fn at(&mut self, second: u64, concerns: impl IntoIterator<Item = Concern>) -> Vec<(Change, u64)> {
        let (now, at) = (self.1 + Duration::from_secs(second), Timestamp::from_second(second as i64).unwrap());
        let news = self.0.update(concerns.into_iter().collect(), now, at);
        news.into_iter().map(|(change, alarm)| (change, alarm.id)).collect()
    }

    fn acknowledge(&mut self, id: Option<u64>) -> Result<Vec<u64>, String> {
        Ok(self.0.acknowledge(id, "root")?.iter().map(|alarm| alarm.id).collect())
    }
}

fn approval(task: &str) -> Concern {
    Concern::new(Kind::Approval, task, "it waits")
}

fn trip(era: u64, causes: usize) -> Concern {
    Concern { gravity: causes, ..Concern::new(Kind::Trip, era, "it tripped") }
}

#[test]
fn an_alarm_goes_out_at_once_repeats_until_acknowledged_and_clears_once() {
    let mut night = Night::new();
    assert_eq!(night.at(0, [approval("a")]), [(Raised, 1)]);
    assert_eq!(night.at(59, [approval("a")]), []);
    assert_eq!(night.at(60, [approval("a")]), [(Repeated, 1)]);
    assert_eq!(night.at(900, [approval("a")]), [(Repeated, 1)], "repeats that were missed aren't made up");
    assert_eq!(night.at(901, [approval("a")]), []);
    assert_eq!(night.acknowledge(Some(1)), Ok(vec![1]));
    assert_eq!(night.at(5000, [approval("a")]), []);
    assert_eq!(night.0.list()[0].acknowledged_by.as_deref(), Some("root"));
    assert_eq!(night.at(5001, []), [(Cleared, 1)]);
    assert_eq!(night.at(5002, []), []);
    assert_eq!(night.at(5003, [approval("a")]), [(Raised, 2)]);
}

#[test]
fn an_acknowledgement_covers_only_the_alarms_that_it_names() {
    let mut night = Night::new();
    night.at(0, [approval("a"), approval("b")]);
    assert!(night.acknowledge(Some(3)).unwrap_err().contains("no alarm 3"));
    assert_eq!(night.acknowledge(Some(1)), Ok(vec![1]));
    assert_eq!(night.at(60, [approval("a"), approval("b")]), [(Repeated, 2)]);
    assert_eq!(night.acknowledge(None), Ok(vec![2]));
    assert_eq!(night.at(120, [approval("a"), approval("b"), approval("c")]), [(Raised, 3)]);
}

#[test]
fn a_concern_must_last_through_its_grace_and_is_dated_from_its_start() {
    let (mut night, lost) = (Night::new(), || [Concern::new(Kind::Broker, "", "lost").after(Duration::from_secs(15))]);
    let quiet =
        [night.at(0, lost()), night.at(14, lost()), night.at(15, []), night.at(16, lost()), night.at(30, lost())];
    assert_eq!(quiet.concat(), []);
    assert_eq!(night.at(31, lost()), [(Raised, 1)]);
    assert_eq!(night.0.list()[0].since.as_second(), 16);
    assert_eq!([night.at(32, []), night.at(33, lost())].concat(), [(Cleared, 1)]);
}

#[test]
fn a_trip_that_was_reset_stays_until_it_is_acknowledged_but_is_no_longer_a_fault() {
    let mut night = Night::new();
    night.at(0, [trip(1, 1)]);
    assert_eq!(night.0.faults(), ["it tripped"]);
    assert_eq!([night.at(1, []), night.at(60, [])].concat(), [(Repeated, 1)]);
    assert_eq!((night.0.faults().len(), &*night.0.list()[0].message), (0, "it tripped; it has been reset"));
    night.acknowledge(None).unwrap();
    assert_eq!(night.at(61, []), [(Cleared, 1)]);
}

#[test]
fn a_further_cause_needs_a_further_acknowledgement() {
    let mut night = Night::new();
    night.at(0, [trip(1, 1)]);
    night.acknowledge(None).unwrap();
    assert_eq!(night.0.faults().len(), 1);
    assert_eq!(night.at(10, [trip(1, 2)]), [(Worsened, 1)]);
    assert_eq!(night.at(70, [trip(1, 2)]), [(Repeated, 1)]);
}

#[test]
fn trips_that_nobody_acknowledges_do_not_pile_up_for_ever() {
    let mut night = Night::new();
    (1..=30).for_each(|era| _ = night.at(0, [trip(era, 1)]));
    assert_eq!(night.at(1, []), [(Cleared, 10)]);
    assert_eq!(night.0.list().len(), MAX_UNSEEN);
}
