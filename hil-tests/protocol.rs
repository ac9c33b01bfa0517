//! HCP on a real broker.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::lab::broker::Vhost;
use crate::lab::caller::Caller;
use crate::lab::*;

#[test]
fn a_session_has_all_nine_events_and_a_reader_writes_nothing() {
    let lab = Lab::start();
    let quiet = lab.site.log().len();
    let result = lab.caller.result(&lab.accepted(&steps(&[READ])), "COMPLETED");
    assert!((result["outputs"]["temperature"].as_f64().unwrap() - 22.0).abs() < 2.0 && lab.site.log().len() == quiet);

    let mut task = steps(&[READ, ARGON, LONG_HOLD]);
    task["constraints"] = json!({"max_duration": "PT10M"});
    let session = lab.accepted(&task);
    assert_eq!(lab.caller.result(&session, "FAILED")["error_code"], "timeout");
    let stream = lab.caller.stream(&session);
    let kinds: std::collections::BTreeSet<_> =
        stream.iter().filter_map(|message| message["payload"]["event_type"].as_str()).collect();
    assert_eq!((kinds.len(), lab.site.written("argon.setpoint")), (9, vec![0.0, 50.0, 0.0]), "{kinds:?}");
    assert_eq!(
        stream[0]["payload"]["safety_envelope"]["parameters"]["furnace.setpoint"],
        json!({"min": 0.0, "max": 1000.0, "unit": "°C", "hard_limit": true})
    );
}

#[test]
fn garbage_strangers_and_unsafe_plans_move_nothing_and_stop_nothing() {
    let lab = Lab::start_with(|site| site.environment.push(("LABHARNESS_CACHE", site.path("no-model"))));
    let quiet = lab.site.log().len();
    for body in [&b""[..], b"{", b"\xff\xfe", br#"{"type":"task_submit"}"#, &[b'['; 100_000]] {
        lab.caller.publish(body, true);
    }
    let unsigned = lab.caller.envelope("task_submit", None, steps(&[ARGON]));
    lab.caller.publish(unsigned.to_string().as_bytes(), false);
    assert_eq!(
        until("a rejection", || lab.caller.answer_to(&unsigned["message_id"]))["payload"]["reason_code"],
        "unauthorized"
    );
    assert_eq!(lab.answer(&steps(&[ARGON, heat(1200.0)]))["payload"]["reason_code"], "safety_violation");
    let worded = lab.answer(&json!({"capability": "furnace-process", "intent": "Read the temperature", "inputs": {}}));
    assert!(worded["payload"]["reason_message"].as_str().unwrap().contains("labharness model pull"), "{worded}");
    assert_eq!((lab.site.log().len(), &lab.site.json(&["status"])["dead_letters"]), (quiet, &json!(5)));
    lab.caller.result(&lab.accepted(&steps(&[ARGON])), "COMPLETED");
}

#[test]
fn a_repeat_after_a_restart_gets_the_same_answer_and_no_second_run() {
    let mut lab = Lab::start();
    let command = lab.caller.envelope("task_submit", None, steps(&[ARGON]));
    lab.caller.publish(command.to_string().as_bytes(), true);
    let accepted = until("the answer", || lab.caller.answer_to(&command["message_id"]));
    lab.caller.result(accepted["session_id"].as_str().unwrap(), "COMPLETED");
    lab.site.kill_daemon();
    lab.caller.publish(command.to_string().as_bytes(), true);
    lab.site.start_daemon();
    lab.caller.result(&lab.accepted(&steps(&[READ])), "COMPLETED");
    assert!(lab.caller.received().iter().filter(|message| **message == accepted).count() >= 2);
    assert_eq!(lab.site.written("argon.setpoint"), [0.0, 50.0, 0.0]);
}

#[test]
fn a_caller_without_a_queue_holds_up_nobody_and_loses_nothing() {
    let lab = Lab::start();
    let beta = Caller::connect_without_a_queue(&lab.vhost, "beta");
    let sent = beta.submit(&steps(&[ARGON]));
    until("beta's task to run", || (lab.site.written("argon.setpoint") == [0.0, 50.0, 0.0]).then_some(()));
    lab.caller.result(&lab.accepted(&steps(&[READ])), "COMPLETED");
    beta.listen();
    beta.result(until("the answer", || beta.answer_to(&sent))["session_id"].as_str().unwrap(), "COMPLETED");
}

#[test]
fn the_link_comes_back_by_itself_and_the_bench_never_notices() {
    let lab = Lab::start_on(Vhost::alone(), 120, |_| ());
    let session = lab.holding(&[heat(100.0)]);
    lab.vhost.control(&["close_all_user_connections", "box", "for a test"]);
    lab.caller.abort(&session);
    lab.caller.result(&session, "ABORTED");
    assert!(lab.site.read("run.log").contains("no link for commands"));
    assert_eq!(lab.site.written("heater.contactor"), [0.0, 1.0, 0.0]);
}

#[test]
fn an_abort_passes_a_backlog_and_a_backlog_too_large_to_hold_keeps_its_order() {
    let lab = Lab::start();
    let session = lab.holding(&[]);
    let unknown = |padding: usize| json!({"capability": "unknown", "intent": "x".repeat(padding + 1), "inputs": {}});
    // They wait at the broker while the daemon is frozen.
    let queue_up = |count, padding, last: &dyn Fn()| {
        lab.site.signal_daemon(Signal::SIGSTOP);
        let sent: Vec<_> = (0..count).map(|_| lab.caller.submit(&unknown(padding))).collect();
        last();
        lab.site.signal_daemon(Signal::SIGCONT);
        until("the last answer", || lab.caller.answer_to(&sent[count - 1]));
        sent
    };

    queue_up(200, 0, &|| lab.caller.abort(&session));
    lab.caller.result(&session, "ABORTED");
    let audit = lab.site.read("state/audit.jsonl");
    assert!(audit.find(r#""event":"aborted""#).unwrap() < audit.rfind(r#""event":"submitted""#).unwrap());

    let sent = queue_up(100, 200_000, &|| ());
    let mut answered: Vec<_> = lab.caller.received().iter().map(|it| it["payload"]["in_reply_to"].clone()).collect();
    answered.retain(|id| sent.contains(id));
    assert_eq!(answered, sent);
    until("a second subscription", || {
        (lab.site.read("run.log").matches("receiving commands").count() > 1).then_some(())
    });
    assert_eq!(lab.site.json(&["status"])["broker"], "connected");
}
