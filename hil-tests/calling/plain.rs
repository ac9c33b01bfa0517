//! The commands against a callee that knows only the specification, which the test plays.

use lapin::ExchangeKind;
use lapin::options::{BasicGetOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Machine, envelope, left_in_queue, tell};
use crate::lab::broker::Vhost;
use crate::lab::caller::declare_queue;
use crate::lab::until;

struct Callee<'a>(&'a Vhost);

impl Callee<'_> {
    fn declare(&self) {
        let declare = async |channel: &lapin::Channel| {
            let (durable, none) = (QueueDeclareOptions { durable: true, ..Default::default() }, Default::default);
            for (name, kind) in [("hcp.commands", ExchangeKind::Direct), ("hcp.events", ExchangeKind::Topic)] {
                let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
                channel.exchange_declare(name.into(), kind, durable, Default::default()).await?;
            }
            channel.queue_declare("hcp.cmd.box".into(), durable, none()).await?;
            channel
                .queue_bind("hcp.cmd.box".into(), "hcp.commands".into(), "box".into(), Default::default(), none())
                .await?;
            declare_queue(channel, "alpha", false).await
        };
        self.0.attempt("box", declare).unwrap();
    }

    fn poll(&self) -> Option<Value> {
        let get = async |channel: &lapin::Channel| {
            channel.basic_get("hcp.cmd.box".into(), BasicGetOptions { no_ack: true }).await
        };
        Some(serde_json::from_slice(&self.0.attempt("box", get).unwrap()?.data).unwrap())
    }

    #[track_caller]
    fn take(&self, kind: &str) -> Value {
        let command = until(kind, || self.poll());
        assert_eq!(command["type"], kind, "{command}");
        command
    }

    fn say(&self, messages: &[Value]) {
        tell(self.0, "alpha", messages);
    }
}

fn event(session: &str, sequence: u64, kind: &str, data: Value) -> Value {
    envelope("event", Some(session), json!({"event_type": kind, "sequence": sequence, "data": data}))
}

fn rejection(why: &str) -> Value {
    envelope("task_rejected", None, json!({"reason_code": "forbidden", "reason_message": why}))
}

#[test]
fn a_plain_callee_is_matched_by_order_and_never_sent_a_dry_run() {
    let vhost = Vhost::new();
    let (desk, callee) = (Machine::new(&vhost, "alpha"), Callee(&vhost));
    let submit = |id, more: &[&str]| desk.start(&[&["submit", "-c", "sum", "Add up", "--id", id], more].concat());
    callee.declare();
    callee.say(&[rejection("an old answer to someone else")]);

    let mut first = submit("first", &["--input", "terms=[1, 2]", "--data-class", "T1"]);
    let payload = json!({
        "capability": "sum", "intent": "Add up", "caller_id": "alpha",
        "inputs": {"terms": [1, 2]}, "constraints": {"data_classification": "T1"},
    });
    assert_eq!(callee.take("task_submit")["payload"], payload);
    assert!(submit("second", &["--patience", "10 s"]).exits(6).1.contains("the task first is still unanswered"));
    let second = submit("second", &[]);
    assert_eq!(callee.poll(), None);

    let session = Uuid::new_v4().to_string();
    let accepted = || envelope("task_accepted", Some(&session), json!({"session_token": "t", "risk_level": "R1"}));
    let progress = event(&session, 7, "progress", json!({"stage": "adding", "message": "half\u{1b}[2J\nway"}));
    callee.say(&[accepted(), event(&session, 1, "session_created", json!({})), progress.clone(), progress]);
    assert_eq!(callee.take("task_submit")["message_id"], "second");
    let refusal = rejection("not today");
    callee.say(&[accepted(), refusal.clone(), refusal]);
    assert!(second.exits(4).1.contains("(forbidden): not today"));
    first.until_it_says("half");
    callee.say(&[envelope("task_completed", Some(&session), json!({"outputs": {"sum": 3}}))]);
    let (outputs, said) = first.exits(0);
    assert_eq!(serde_json::from_str::<Value>(&outputs).unwrap(), json!({"sum": 3}));
    assert_eq!(said.matches("half\\u{1b}[2J\\nway").count(), 1, "{said}");

    // It names no session until it accepts, so the abort waits for that.
    submit("third", &["--detach"]).exits(0);
    callee.take("task_submit");
    assert!(desk.exits(6, &["abort", "third", "--detach", "--patience", "1 s"]).1.contains("the abort is stored"));
    let third = desk.start(&["watch", "third"]);
    let session = Uuid::new_v4().to_string();
    callee.say(&[envelope("task_accepted", Some(&session), json!({"session_token": "secret"}))]);
    let abort = callee.take("abort");
    assert_eq!([&abort["session_id"], &abort["payload"]["session_token"]], [&session, "secret"]);
    callee.say(&[event(&session, 1, "session_closed", json!({"final_state": "ABORTED", "reason": "asked"}))]);
    third.exits(5);

    assert!(submit("dry", &["--dry-run", "--patience", "8 s"]).exits(1).1.contains("might run the task for real"));
    callee.take("capabilities_request");
    assert_eq!(callee.poll(), None);
    assert_eq!(left_in_queue(&vhost, "alpha"), 1, "the old answer may be someone else's");
}

#[test]
fn an_unanswered_submission_is_sent_again_only_to_a_callee_that_names_its_answers() {
    let vhost = Vhost::new();
    let (desk, callee) = (Machine::new(&vhost, "alpha"), Callee(&vhost));
    let submit = |id, more: &[&str]| desk.start(&[&["submit", "-c", "sum", "Add up", "--id", id], more].concat());
    let refuse = |id| callee.say(&[envelope("task_rejected", None, json!({"in_reply_to": id}))]);
    callee.declare();
    submit("first", &["--detach"]).exits(0);
    desk.exits(6, &["watch", "first", "--patience", "2 s", "--timeout", "4 s"]);
    callee.take("task_submit");
    assert_eq!(callee.poll(), None);
    refuse("first");

    let run = submit("second", &["--patience", "10 s"]);
    assert_eq!(callee.take("task_submit"), callee.take("task_submit"));
    refuse("second");
    run.exits(4);
}

#[test]
fn an_abort_starts_nothing_and_waits_for_no_folder() {
    let vhost = Vhost::new();
    let (desk, callee) = (Machine::new(&vhost, "alpha"), Callee(&vhost));
    let submit = |id, more: &[&str]| desk.start(&[&["submit", "-c", "sum", "Add up", "--id", id], more].concat());
    let stored = |name: &str| desk.path(".local/state/labharness/alpha").join(name);
    callee.declare();

    let astray = submit("astray", &["--callee", "mistyped"]);
    until("the submission", || stored("open/astray").exists().then_some(()));
    assert_eq!(desk.json(0, &["abort", "astray"])["outcome"]["code"], "withdrawn");
    astray.exits(4);

    let (mut run, session) = (submit("long", &[]), Uuid::new_v4().to_string());
    callee.take("task_submit");
    callee.say(&[envelope("task_accepted", Some(&session), json!({}))]);
    run.until_it_says("Accepted");
    drop(run);
    let lock = std::fs::File::open(stored("lock")).unwrap();
    lock.lock().unwrap();
    let abort = desk.start(&["abort", "long", "--detach"]);
    callee.take("abort");
    drop(lock);
    abort.exits(0);
    // Had it given up on the lock before sending, it would have stored no wish.
    assert!(std::fs::read_to_string(stored("open/long")).unwrap().contains("abort_wanted"));

    assert!(desk.exits(0, &["tasks", "--forget", "long"]).1.contains(&session));
    assert!(desk.exits(1, &["watch", &session]).1.contains("has been deleted"));
    desk.exits(0, &["abort", &session, "--reason", "forgotten"]);
    until("the abort", || callee.poll().filter(|abort| abort["payload"]["reason"] == "forgotten"));
}
