//! Queues that are deleted, full, stuck, of another type, or wanted by two daemons.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;
use crate::lab::broker::PASSWORD;
use crate::lab::caller::{Caller, declare_queue};

#[test]
fn a_deleted_command_queue_or_event_exchange_is_declared_again() {
    let lab = Lab::start();
    let session = lab.holding(&[heat(100.0)]);
    let subscriptions = || lab.site.read("run.log").matches("receiving commands").count();
    let before = subscriptions();
    let deleted = lab.vhost.attempt("box", async |it| it.queue_delete("hcp.cmd.box".into(), Default::default()).await);
    deleted.unwrap();
    until("a new subscription", || (subscriptions() > before).then_some(()));
    assert!(!lab.site.read("run.log").contains("no link"), "the connection should have lasted");

    lab.vhost.attempt("box", async |it| it.exchange_delete("hcp.events".into(), Default::default()).await).unwrap();
    stir_up_events(&lab.site, &session);
    until_link(&lab.site, |status| status.starts_with("connected; ") && status.contains("hcp.evt.alpha is missing"));
    lab.vhost.attempt("alpha", async |channel| declare_queue(channel, "alpha", false).await).unwrap();
    finish_undisturbed(&lab, &session);
}

#[test]
fn a_full_queue_holds_up_no_other_caller_and_keeps_its_order() {
    let lab = Lab::start();
    let limit = r#"{"max-length": 2, "overflow": "reject-publish"}"#;
    lab.vhost.control(&["set_policy", "-p", &lab.vhost.name, "small", r"^hcp\.evt\.beta$", limit]);
    until_connected(&lab.site);
    lab.vhost.attempt("beta", async |channel| declare_queue(channel, "beta", false).await).unwrap();
    let beta = Caller::connect_without_a_queue(&lab.vhost, "beta");
    let sent = beta.submit(&steps(&[ARGON]));
    until_link(&lab.site, |status| status.starts_with("connected; ") && status.contains("hcp.evt.beta is full"));
    until("beta's task to run", || (lab.site.written("argon.setpoint") == [0.0, 50.0, 0.0]).then_some(()));
    lab.caller.result(&lab.accepted(&steps(&[READ])), "COMPLETED");

    beta.listen();
    beta.result(until("the answer", || beta.answer_to(&sent))["session_id"].as_str().unwrap(), "COMPLETED");
    until_connected(&lab.site);
    assert!(!lab.site.read("run.log").contains("no link"), "the connection should have lasted");
}

#[test]
fn a_queue_that_never_confirms_holds_up_no_other_caller() {
    let lab = Lab::start();
    let beta = Caller::connect(&lab.vhost, "beta");
    let tell_queue = |verb: &str| {
        let name = format!(r#"rabbit_misc:r(<<"{}">>, queue, <<"hcp.evt.beta">>)"#, lab.vhost.name);
        let code = format!("{{ok, Queue}} = rabbit_amqqueue:lookup({name}), sys:{verb}(amqqueue:get_pid(Queue)).");
        lab.vhost.control(&["eval", &code]);
    };
    tell_queue("suspend");
    let sent = beta.submit(&steps(&[ARGON]));
    until("beta's task to run", || (lab.site.written("argon.setpoint") == [0.0, 50.0, 0.0]).then_some(()));
    lab.caller.result(&lab.accepted(&steps(&[READ])), "COMPLETED");
    until_link(&lab.site, |status| status.starts_with("connected; ") && status.contains("confirmed nothing"));

    tell_queue("resume");
    beta.result(until("the answer", || beta.answer_to(&sent))["session_id"].as_str().unwrap(), "COMPLETED");
    until_connected(&lab.site);
    assert!(!lab.site.read("run.log").contains("no link"), "the connection should have lasted");
}

#[test]
fn a_queue_of_the_other_type_is_explained_and_left_alone() {
    let mut lab = Lab::start();
    until_connected(&lab.site);
    lab.site.kill_daemon();
    let sent = lab.caller.submit(&steps(&[ARGON]));
    add_to_broker_table(&lab.site, "queue_type = \"quorum\"");
    lab.site.start_daemon();
    until_down(&lab.site, "set `queue_type` to match");
    lab.site.kill_daemon();
    lab.site.edit(CONFIG, "\"quorum\"", "\"classic\"");
    lab.site.start_daemon();
    let answer = until("the answer", || lab.caller.answer_to(&sent));
    lab.caller.result(answer["session_id"].as_str().unwrap(), "COMPLETED");
    assert_eq!(lab.site.written("argon.setpoint"), [0.0, 50.0, 0.0]);
}

/// The daemon's complaint, or `None` if it started, as it does when the broker is slow to answer.
fn refusal_to_start(site: &Site) -> Option<String> {
    let mut daemon = site.command(&["run"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    if BufReader::new(daemon.stdout.take().unwrap()).lines().next().is_some() {
        daemon.kill().unwrap();
    }
    let output = daemon.wait_with_output().unwrap();
    (output.status.code() == Some(1)).then(|| String::from_utf8(output.stderr).unwrap())
}

fn a_second_daemon_is_refused(queue_type: &str) {
    const RIVAL: &str = "another daemon is taking commands as `box`";
    let setting = format!("queue_type = {queue_type:?}");
    let mut lab = Lab::start_with(|site| add_to_broker_table(site, &setting));
    let session = lab.holding(&[heat(100.0)]);
    let mut second = site_for(&lab.vhost.url("box"));
    add_to_broker_table(&second, &setting);
    let complaint = until("the second daemon to be refused", || refusal_to_start(&second));
    assert!(complaint.lines().any(|line| line.starts_with("error: ") && line.contains(RIVAL)), "{complaint}");

    // One that meets its rival only later stays up, and takes over once that has gone.
    fs::write(second.path("broker.password"), "wrong").unwrap();
    second.start_daemon();
    until_down(&second, "refused the login of `box`");
    fs::write(second.path("broker.password"), PASSWORD).unwrap();
    until_down(&second, RIVAL);
    finish_undisturbed(&lab, &session);
    assert_eq!(second.written("heater.contactor"), [0.0]);
    lab.site.kill_daemon();
    lab.site = second;
    until_connected(&lab.site);
    lab.caller.result(&lab.accepted(&steps(&[READ])), "COMPLETED");
}

#[test]
fn a_second_daemon_is_refused_with_classic_queues() {
    a_second_daemon_is_refused("classic");
}

#[test]
fn a_second_daemon_is_refused_with_quorum_queues() {
    a_second_daemon_is_refused("quorum");
}
