//! Puts a task's messages in order, without repeats, and works out how the task stands. No I/O, and no clock.
//!
//! Messages can be stored out of order, since another process may have held one for a while. Even the decision to wait
//! no longer for a missing one is an entry, so every reader of a journal tells the same story.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::journal::Handle;
use super::{Outcome, State, Status, Update};
use crate::hcp::{Envelope, PeerId};

/// For a message that may never have been sent. Another process that holds one gives it back sooner.
const SHORT_WAIT: Duration = Duration::from_secs(2);
/// For a message that must exist. The broker takes one back from a frozen process after two or three heartbeats.
const LONG_WAIT: Duration = Duration::from_secs(100);

/// A line of a journal. Users have these stored: add variants, and fields with defaults.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Opened(Opening),
    /// The submission is about to be published once more. Opening counts as the first attempt.
    Attempt,
    /// An attempt is known to have reached no queue.
    Missed,
    /// The callee's queue took the submission.
    Sent,
    Heard(Update),
    /// What is missing so far is waited for no longer.
    Skipped,
    AbortWanted {
        reason: String,
    },
    AbortSent,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Opening {
    pub handle: Handle,
    pub callee: PeerId,
    pub at: Timestamp,
    /// `None` for an adopted session, whose id is the handle.
    pub command: Option<Envelope>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Abort {
    Unwanted,
    Wanted,
    Sent,
}

pub struct Story {
    pub opening: Opening,
    pub status: Status,
    /// In order, for whoever follows the task to take.
    pub told: VecDeque<Update>,
    /// How many have ever been told.
    pub length: usize,
    pub is_sent: bool,
    pub abort: Abort,
    pub abort_reason: String,
    pub token: Option<String>,
    /// Those that may have reached the callee, or may yet.
    attempts: u64,
    heard: HashSet<Identity>,
    /// A callee that sets `in_reply_to` is taken to leave no gaps.
    is_gapless: bool,
    has_begun: bool,
    last_notice: Option<Timestamp>,
    last_sequence: u64,
    early: BTreeMap<u64, Update>,
    /// It has no sequence number, and is told just before `session_closed`.
    result: Option<Update>,
    ending: Option<Outcome>,
}

/// What makes two messages the same. A callee may repeat itself with a new message id.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Answer,
    Result,
    Event(u64),
    Other(String),
}

impl Identity {
    fn of(update: &Update) -> Self {
        match (update.kind(), update.sequence()) {
            (_, Some(sequence)) => Self::Event(sequence),
            ("task_accepted" | "task_rejected", _) => Self::Answer,
            ("task_completed" | "task_failed", _) => Self::Result,
            _ => Self::Other(update.0.message_id.clone()),
        }
    }
}

impl Story {
    pub fn new(opening: Opening) -> Self {
        let is_adopted = opening.command.is_none();
        let status = Status {
            handle: opening.handle.to_string(),
            callee: opening.callee.to_string(),
            capability: opening.command.as_ref().and_then(|it| it.payload["capability"].as_str()).map(Into::into),
            dry_run: opening.command.as_ref().is_some_and(|it| it.payload["constraints"]["dry_run"] == true),
            since: opening.at,
            session_id: opening.handle.as_str().parse().ok().filter(|_| is_adopted),
            state: State::Pending,
            waiting_for: None,
            percent: None,
            message: None,
            outcome: None,
        };
        Self {
            opening,
            status,
            told: VecDeque::new(),
            length: 0,
            is_sent: is_adopted,
            abort: Abort::Unwanted,
            abort_reason: String::new(),
            token: None,
            attempts: 1,
            heard: HashSet::new(),
            is_gapless: false,
            has_begun: false,
            last_notice: None,
            last_sequence: 0,
            early: BTreeMap::new(),
            result: None,
            ending: None,
        }
    }

    pub fn has_heard(&self, update: &Update) -> bool {
        self.heard.contains(&Identity::of(update))
    }

    /// Whether it was submitted from here, and nothing at all has come back.
    pub fn is_unanswered(&self) -> bool {
        self.opening.command.is_some() && self.heard.is_empty()
    }

    /// If it waits for a missing message, how long that is worth.
    pub fn patience(&self) -> Option<Duration> {
        let is_waiting = !self.early.is_empty() || self.result.is_some() || self.ending.is_some();
        let must_exist = self.is_gapless || self.early.values().any(|event| self.lacks_the_result_for(event));
        (is_waiting && self.status.outcome.is_none()).then_some(if must_exist { LONG_WAIT } else { SHORT_WAIT })
    }

    pub fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Opened(_) => {}
            Entry::Attempt => self.attempts += 1,
            Entry::Missed => self.attempts = self.attempts.saturating_sub(1),
            Entry::Sent => self.is_sent = true,
            Entry::Heard(update) => self.hear(update),
            Entry::Skipped => self.tell_what_is_due(true),
            Entry::AbortWanted { reason } => (self.abort, self.abort_reason) = (Abort::Wanted, reason),
            Entry::AbortSent => self.abort = Abort::Sent,
        }
        if self.abort == Abort::Wanted && self.attempts == 0 && !self.is_sent {
            self.withdraw();
        }
    }

    /// Ends it as a box would, since no callee has it.
    fn withdraw(&mut self) {
        let payload = json!({"reason_code": "withdrawn", "reason_message": "it was aborted before it could be sent"});
        let rejection = Envelope::new(uuid::Uuid::nil(), self.opening.at, None, "task_rejected", payload);
        self.ending = Some(Outcome::new(State::Rejected, &Update(rejection)));
        self.end();
    }

    fn hear(&mut self, update: Update) {
        let identity = Identity::of(&update);
        if self.heard.contains(&identity) {
            return;
        }
        self.is_sent = true;
        self.is_gapless |= update.in_reply_to().is_some() && self.opening.command.is_some();
        self.status.session_id = update.session().or(self.status.session_id);
        let token = [&update.0.payload, update.data()].into_iter().find_map(|it| it["session_token"].as_str());
        self.token = token.map(Into::into).or(self.token.take());
        match identity {
            Identity::Event(sequence) => _ = self.early.insert(sequence, update),
            Identity::Result => self.result = Some(update),
            Identity::Other(_) if update.kind() == "task_pending" => {
                if !self.has_begun && self.last_notice <= Some(update.timestamp()) {
                    self.last_notice = Some(update.timestamp());
                    self.tell(update);
                }
            }
            Identity::Other(_) if update.kind() == "session_closed" => {
                _ = self.early.insert(self.last_sequence.saturating_add(1), update)
            }
            Identity::Answer | Identity::Other(_) => self.tell(update),
        }
        self.heard.insert(identity);
        self.tell_what_is_due(self.status.outcome.is_some());
    }

    fn lacks_the_result_for(&self, event: &Update) -> bool {
        let has_one = matches!(state_in(&event.data()["final_state"]), Some(State::Completed | State::Failed));
        event.kind() == "session_closed" && has_one && !self.heard.contains(&Identity::Result)
    }

    fn tell_what_is_due(&mut self, skips: bool) {
        while let Some((sequence, event)) = self.early.pop_first() {
            let is_next = self.has_begun && sequence <= self.last_sequence.saturating_add(1);
            if !skips && (!is_next || self.lacks_the_result_for(&event)) {
                self.early.insert(sequence, event);
                return;
            }
            if let Some(result) = self.result.take_if(|_| event.kind() == "session_closed") {
                self.tell(result);
            }
            (self.has_begun, self.last_sequence) = (true, sequence.max(self.last_sequence));
            self.tell(event);
        }
        if skips {
            if let Some(result) = self.result.take() {
                self.tell(result);
            }
            self.end();
        }
    }

    fn tell(&mut self, update: Update) {
        let data = update.data();
        match update.kind() {
            "task_rejected" => self.ending = Some(Outcome::new(State::Rejected, &update)),
            "task_completed" => self.ending = Some(Outcome::new(State::Completed, &update)),
            "task_failed" => self.ending = Some(Outcome::new(State::Failed, &update)),
            "state_changed" if state_in(&data["to_state"]) == Some(State::Aborted) => {
                self.ending.get_or_insert_with(|| Outcome::new(State::Aborted, &update));
            }
            "session_closed" if self.ending.as_ref().is_none_or(|ending| ending.state == State::Aborted) => {
                let state = state_in(&data["final_state"]).filter(|state| is_final(*state));
                self.ending = Some(Outcome::new(state.unwrap_or(State::Failed), &update));
            }
            _ => {}
        }
        self.has_begun |= update.is_an_answer();
        if self.status.outcome.is_none() {
            let status = &mut self.status;
            let running = (self.has_begun && status.state == State::Pending).then_some(State::Running);
            let changed = state_in(&data["to_state"]).filter(|state| !is_final(*state));
            status.state = changed.or(running).unwrap_or(status.state);
            status.waiting_for = data["waiting_for"].as_str().map(Into::into);
            status.percent = update.percent().or(status.percent);
            status.message = update.message().map(Into::into).or(status.message.take());
        }
        if matches!(update.kind(), "task_rejected" | "session_closed") {
            self.end();
        }
        self.length += 1;
        self.told.push_back(update);
    }

    fn end(&mut self) {
        if let Some(ending) = &self.ending {
            (self.status.state, self.status.outcome) = (ending.state, Some(ending.clone()));
        }
    }
}

fn state_in(value: &Value) -> Option<State> {
    serde_json::from_value(value.as_str()?.to_uppercase().into()).ok()
}

fn is_final(state: State) -> bool {
    matches!(state, State::Completed | State::Failed | State::Aborted | State::Rejected)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn story() -> Story {
        let command = Some(crate::caller::submission(&PeerId::local(), json!({})));
        Story::new(Opening { handle: "h".parse().unwrap(), callee: PeerId::local(), at: Timestamp::MIN, command })
    }

    fn message(kind: &str, payload: Value) -> Update {
        Update::parse(json!({"type": kind, "payload": payload}).to_string().as_bytes()).unwrap()
    }

    fn event(sequence: u64, kind: &str, data: Value) -> Update {
        message("event", json!({"event_type": kind, "sequence": sequence, "data": data}))
    }

    #[test]
    fn any_order_of_arrival_with_repeats_tells_the_same_story() {
        let stream = [
            message("task_accepted", json!({"in_reply_to": "h"})),
            event(1, "session_created", json!({})),
            event(2, "progress", json!({"percent": 50})),
            event(3, "state_changed", json!({"to_state": "COMPLETED"})),
            message("task_completed", json!({"outputs": {"n": 1}})),
            event(4, "session_closed", json!({"final_state": "COMPLETED"})),
        ];
        for seed in 0..500 {
            let (mut story, mut arrivals) = (story(), [stream.clone(), stream.clone()].concat());
            fastrand::Rng::with_seed(seed).shuffle(&mut arrivals);
            for update in arrivals {
                story.add(Entry::Heard(update));
                assert_eq!(story.status.outcome.is_some(), story.length == stream.len(), "seed {seed}");
            }
            assert_eq!(story.told, stream, "seed {seed}");
            assert_eq!(story.status.outcome.unwrap().outputs, json!({"n": 1}));
        }
    }

    #[test]
    fn an_abort_withdraws_only_a_submission_that_cannot_have_arrived() {
        use Entry::{Attempt, Missed, Sent};
        let abort = || Entry::AbortWanted { reason: String::new() };
        let code_after = |entries: Vec<Entry>| {
            let mut story = story();
            entries.into_iter().for_each(|entry| story.add(entry));
            story.status.outcome.and_then(|outcome| outcome.code)
        };
        for entries in [vec![Missed, abort()], vec![abort(), Missed], vec![Missed, abort(), Attempt]] {
            assert_eq!(code_after(entries).as_deref(), Some("withdrawn"));
        }
        for entries in [vec![Missed], vec![abort()], vec![Attempt, Missed, abort()], vec![Missed, Sent, abort()]] {
            assert_eq!(code_after(entries), None);
        }
    }

    #[test]
    fn a_gap_or_a_missing_close_is_waited_for_until_it_is_skipped() {
        let mut story = story();
        story.add(Entry::Heard(message("task_accepted", json!({}))));
        assert_eq!(story.patience(), None);
        story.add(Entry::Heard(event(5, "progress", json!({}))));
        assert_eq!((story.length, story.patience()), (1, Some(SHORT_WAIT)));
        story.add(Entry::Skipped);
        story.add(Entry::Heard(event(2, "log", json!({}))));
        story.add(Entry::Heard(message("task_failed", json!({"error_code": "timeout"}))));
        assert_eq!((story.length, story.status.state), (3, State::Running));
        story.add(Entry::Skipped);
        assert_eq!((story.status.state, story.patience()), (State::Failed, None));
    }
}
