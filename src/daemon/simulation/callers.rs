//! Two callers and an unreliable broker, and the promises that are checked on what the callers receive.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use super::bench::Dose;
use crate::broker::Letter;
use crate::gate::Origin;
use crate::hcp::{Envelope, State};

const OUTCOMES_SEEN_IN_TEXT: [&str; 5] =
    ["counted all of the write", "was cut short at", "can't say", "longer than", "recovered_from_checkpoint"];
pub const OUTCOMES: [&str; 9] = {
    let [a, b, c, d, e] = OUTCOMES_SEEN_IN_TEXT;
    [a, b, c, d, e, "COMPLETED", "FAILED", "ABORTED", "REJECTED"]
};

#[derive(Clone)]
pub struct Command {
    caller: &'static str,
    pub body: String,
    pub aborts: Option<Uuid>,
    pub is_redelivered: bool,
    pub deliveries: u32,
}

impl Command {
    fn new(caller: &'static str, body: Value, aborts: Option<Uuid>) -> Self {
        Self { caller, body: body.to_string(), aborts, is_redelivered: false, deliveries: 0 }
    }

    pub fn origin(&self) -> Origin {
        Origin::Broker { user: Some(format!("{}-user", self.caller)) }
    }

    pub fn wants_notices(&self) -> bool {
        self.caller == "beta"
    }
}

struct Task {
    id: String,
    command: Command,
    /// No two doses have the same volume.
    doses_ml: Vec<f64>,
}

pub struct Callers {
    rng: Rng,
    pub sent_at: Timestamp,
    tasks: Vec<Task>,
    published: usize,
    /// The box's queue. A command leaves it when its acknowledgement arrives.
    queue: VecDeque<Command>,
    /// Copies that will turn up late.
    stragglers: Vec<Envelope>,
    /// In order of arrival, repeats included.
    pub received: Vec<Envelope>,
}

impl Callers {
    pub fn new(mut rng: Rng, sent_at: Timestamp) -> Self {
        let tasks = (0..rng.u32(2..=4)).map(|number| Task::random(number, sent_at, &mut rng)).collect();
        Self { rng, sent_at, tasks, published: 0, queue: VecDeque::new(), stragglers: Vec::new(), received: Vec::new() }
    }

    pub fn submissions(&self) -> impl Iterator<Item = &Command> {
        self.tasks.iter().map(|task| &task.command)
    }

    pub fn are_done(&self) -> bool {
        self.published == self.tasks.len() && self.queue.is_empty()
    }

    /// Perhaps the next submission, a repeat of an earlier one, or an abort.
    pub fn send(&mut self, is_stormy: bool) {
        match self.rng.u8(..100) {
            0..25 if self.published < self.tasks.len() => {
                self.queue.push_back(self.tasks[self.published].command.clone());
                self.published += 1;
            }
            25..30 if is_stormy => {
                self.queue.extend(self.rng.choice(&self.tasks[..self.published]).map(|it| it.command.clone()))
            }
            30..32 if is_stormy => {
                let Some(Envelope { session_id: Some(session), payload, .. }) = self.received.last() else { return };
                let abort = json!({"type": "abort", "session_id": session, "payload": {"session_token": payload["session_token"]}});
                let caller = if payload["session_token"].is_null() { "beta" } else { "alpha" };
                self.queue.push_back(Command::new(caller, abort, Some(*session)));
            }
            _ => {}
        }
    }

    pub fn next_command(&mut self) -> Option<Command> {
        let command = self.queue.front_mut().filter(|_| self.rng.u8(..4) > 0)?;
        command.deliveries += 1;
        Some(command.clone())
    }

    pub fn acknowledge(&mut self, may_be_lost: bool) {
        if may_be_lost && self.rng.u8(..8) == 0 { self.lose_connection() } else { _ = self.queue.pop_front() }
    }

    /// As a caller does when a command gets no answer.
    pub fn send_afresh(&mut self) {
        self.queue.front_mut().into_iter().for_each(|command| command.is_redelivered = false);
    }

    pub fn lose_connection(&mut self) {
        self.queue.iter_mut().for_each(|command| command.is_redelivered = true);
    }

    /// Gives the keys of the letters that the broker confirms. A lane stops at its first letter that isn't confirmed.
    pub fn receive(&mut self, letters: Vec<Letter>, is_stormy: bool) -> Vec<String> {
        let (mut confirmed, mut stopped) = (Vec::new(), BTreeSet::new());
        for Letter { key, message } in letters {
            if stopped.contains(&message.caller) {
                continue;
            }
            let fate = if is_stormy { self.rng.u8(..16) } else { u8::MAX };
            let (arrives, is_confirmed) = (fate >= 2, fate >= 4);
            self.stragglers.extend((fate == 3).then(|| message.envelope.clone()));
            self.received.extend(arrives.then_some(message.envelope));
            if is_confirmed { confirmed.extend(key) } else { _ = stopped.insert(message.caller) }
        }
        self.received.extend(self.stragglers.pop_if(|_| self.rng.u8(..10) == 0));
        confirmed
    }

    /// Checks every promise, and gives those of [`OUTCOMES`] that came about.
    pub fn judge(&self, doses: &[Dose]) -> Vec<String> {
        let mut distinct: Vec<&Envelope> = Vec::new();
        for message in &self.received {
            match distinct.iter().find(|earlier| earlier.message_id == message.message_id) {
                Some(earlier) => assert_eq!(*earlier, message, "a resent message differs"),
                None => distinct.push(message),
            }
        }
        let mut outcomes = Vec::new();
        for task in &self.tasks {
            let is_answer = |it: &&&Envelope| it.payload["in_reply_to"] == task.id && it.kind != "task_pending";
            let [answer] = distinct.iter().filter(is_answer).collect::<Vec<_>>()[..] else {
                panic!("the submission {} wasn't answered exactly once", task.id)
            };
            let is_own = |it: &&Envelope| it.session_id.is_some() && it.session_id == answer.session_id;
            let stream: Vec<_> =
                distinct.iter().copied().filter(is_own).filter(|it| it.kind != "task_pending").collect();
            let (state, text) = (final_state(&stream), json!(stream).to_string());
            for asked_ml in &task.doses_ml {
                let given: Vec<_> = doses.iter().filter(|dose| dose.asked_ml == *asked_ml).collect();
                assert!(given.len() <= usize::from(state != State::Rejected), "a dose was sent too often: {given:?}");
                let is_whole = given.iter().any(|dose| (dose.given_ml - asked_ml).abs() < 0.003);
                let was_told = text.contains("It won't be sent again");
                assert!(
                    is_whole || was_told || state != State::Completed,
                    "{given:?} of {asked_ml} mL passed as whole"
                );
            }
            outcomes.extend(OUTCOMES_SEEN_IN_TEXT.into_iter().filter(|words| text.contains(words)).map(String::from));
            outcomes.push(state.to_string());
        }
        outcomes
    }
}

/// Checks that a session's stream is whole, in order and ends once.
fn final_state(stream: &[&Envelope]) -> State {
    let Some((accepted, rest)) = stream.split_first() else { return State::Rejected };
    let (events, results): (Vec<&Envelope>, Vec<_>) = rest.iter().partition(|message| message.kind == "event");
    assert_eq!(accepted.kind, "task_accepted");
    let mut state = State::Running;
    for (event, sequence) in events.iter().zip(1..) {
        let (payload, data) = (&event.payload, &event.payload["data"]);
        assert_eq!(payload["sequence"], sequence, "the stream has a gap or a clash");
        assert_eq!(
            payload["event_type"] == "session_closed",
            Some(event) == stream.last(),
            "it must end once, and last"
        );
        if let Ok(next) = serde_json::from_value(data["to_state"].clone()) {
            assert!(data["from_state"] == json!(state) && state.leads_to(next), "{state} can't be followed by {data}");
            state = next;
        }
    }
    let expected: &[&str] = match state {
        State::Completed => &["task_completed"],
        State::Failed => &["task_failed"],
        State::Aborted => &[],
        _ => panic!("the session was left {state}"),
    };
    assert_eq!(results.iter().map(|result| &result.kind).collect::<Vec<_>>(), expected);
    assert_eq!(stream[stream.len() - 1].payload["data"]["final_state"], json!(state));
    state
}

impl Task {
    fn random(number: u32, sent_at: Timestamp, rng: &mut Rng) -> Self {
        let (caller, id, mut doses_ml) = (["alpha", "beta"][rng.usize(..2)], format!("task-{number}"), Vec::new());
        let step = |index: u32| match rng.u8(..20) {
            0..9 => {
                doses_ml.push(f64::from(100 + 40 * number + 10 * index) / 1000.0);
                json!({"skill": "dispense", "args": {"volume": doses_ml.last(), "rate": 6}})
            }
            9..12 => json!({"skill": "stir", "args": {"speed": 300}}),
            12..15 => json!({"skill": "wait", "args": {"duration": 3}}),
            15..17 => json!({"skill": "tare"}),
            17..19 => json!({"skill": "weigh"}),
            _ => json!({"skill": "stir", "args": {"speed": 9000}}),
        };
        let steps: Vec<_> = (0..3).map(step).collect();
        // Without `inputs.steps` it must be planned, and the bench's planner finds the plan in its context.
        let inputs = if rng.u8(..4) == 0 { json!({}) } else { json!({"steps": steps}) };
        let payload = json!({
            "capability": "bench-process", "caller_id": caller, "intent": "as in the steps", "inputs": inputs,
            "context": steps, "constraints": {"fail_on_interruption": rng.u8(..12) == 0},
        });
        let body = json!({"hcp_version": "1.0", "message_id": id, "timestamp": sent_at, "type": "task_submit", "payload": payload});
        Self { id, command: Command::new(caller, body, None), doses_ml }
    }
}
