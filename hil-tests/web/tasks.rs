//! Tasks through the console: previews, answers, and what a viewer may learn.

use serde_json::json;

use super::Console;
use crate::lab::{ARGON, LONG_HOLD, READ, heat, steps, until};

#[test]
fn a_preview_moves_nothing_and_just_its_steps_run_once() {
    let console = Console::start();
    let operator = console.logged_in("operator");
    operator.post("/api/preview", steps(&[heat(1500.0)])).refused(409, "safety_violation");
    let replaced = operator.post("/api/preview", steps(&[("flow_argon", "flow", 70.0)])).ok();
    let preview = operator.post("/api/preview", steps(&[ARGON, LONG_HOLD])).ok();
    assert_eq!(preview["plan"], json!(["flow_argon(flow = 50 sccm)", "wait(duration = 15 h)"]));
    assert!(!console.site.written("argon.setpoint").contains(&50.0));

    let choice = json!({"preview": preview["preview"]});
    operator.post("/api/submit", json!({"preview": replaced["preview"]})).refused(409, "preview the task again");
    console.logged_in("operator").post("/api/submit", choice.clone()).refused(409, "preview the task again");
    operator.post("/api/submit", choice.clone()).ok();
    operator.post("/api/submit", choice).refused(409, "preview the task again");
    console.site.until_true("argon.setpoint", |flow| flow == 50.0);
    assert!(!console.site.written("argon.setpoint").contains(&70.0));
    assert_eq!(console.site.json(&["status"])["sessions"].as_array().unwrap().len(), 1);
}

#[test]
fn a_task_that_the_latch_keeps_out_is_refused_when_it_is_submitted() {
    let console = Console::start();
    let operator = console.logged_in("operator");
    let preview = operator.post("/api/preview", steps(&[ARGON])).ok();
    console.site.ok(&["estop"]);
    operator.post("/api/submit", json!({"preview": preview["preview"]})).refused(409, "locked out");
}

#[test]
fn an_approval_of_terms_that_have_since_changed_is_refused() {
    let mut console = Console::start();
    let operator = console.logged_in("operator");
    let session = operator.submit(steps(&[heat(100.0)]));
    let seen = operator.question(&session, "approval");

    console.site.stop_daemon();
    console.site.edit("labharness.toml", "max_duration = \"72 h\"", "max_duration = \"70 h\"");
    console.site.start_daemon();
    console.url = until("the console", || console.site.json(&["status"])["web"]["url"].as_str().map(String::from));
    let operator = console.logged_in("operator");
    // The gate runs again once it is approved, finds other terms, and asks again.
    until("the new terms", || {
        operator.control("approve", &session, &seen);
        (operator.question(&session, "approval") != seen).then_some(())
    });
    operator.control("approve", &session, &seen).refused(409, "has changed since you saw it");
    operator.post("/api/control", json!({"verb": "approve", "session": session})).refused(400, "digest");
    assert_eq!(console.site.truth("heater.contactor"), 0.0);
    operator.control("approve", &session, &operator.question(&session, "approval")).ok();
    console.site.until_true("furnace.setpoint", |setpoint| setpoint == 100.0);
    assert_eq!(console.audited("approved").last().unwrap(), "web:operator");
}

#[test]
fn a_viewer_gets_none_of_a_secret_tasks_words_or_data() {
    let console = Console::start();
    let (operator, viewer) = (console.logged_in("operator"), console.logged_in("viewer"));
    let open = operator.submit(steps(&[READ]));
    viewer.status_when("open readings", |it| it["sessions"] == json!([]) && it["readings"] != json!({}));
    let mut task = steps(&[("flow_argon", "flow", 137.0), LONG_HOLD]);
    (task["intent"], task["data_class"]) = (json!("the zebra recipe"), json!("T3"));
    let secret = operator.submit(task);
    let has_the_flow = |trend: serde_json::Value| trend["channels"]["argon.setpoint"].to_string().contains("137");
    until("the flow in the trend", || has_the_flow(operator.get("/api/trend").ok()).then_some(()));
    assert!(!has_the_flow(viewer.get("/api/trend").ok()));
    let status = viewer.status_when("the task", |status| status["sessions"][0]["state"] == "RUNNING");
    assert!(!status.to_string().contains("zebra") && !status.to_string().contains("137 sccm"), "{status}");
    assert_eq!(status["readings"], json!({}));
    viewer.get(&format!("/api/tasks/{secret}/plot")).refused(403, "only operators");

    operator.control("abort", &secret, &json!(null)).ok();
    until("its record", || operator.get("/api/history?search=zebra").body.contains(&secret).then_some(()));
    let history = viewer.get("/api/history").body;
    assert!(
        history.contains(&secret) && history.contains("as in the steps") && !history.contains("zebra"),
        "{history}"
    );
    assert_eq!(viewer.get("/api/history?search=zebra").ok(), json!({"more": false, "tasks": []}));
    for path in ["plot", "files/samples.csv", "files/report.html", "files/result.json"] {
        viewer.get(&format!("/api/tasks/{secret}/{path}")).refused(403, "only operators");
        assert_eq!(operator.get(&format!("/api/tasks/{secret}/{path}")).status, 200, "{path}");
    }
    let report = viewer.get(&format!("/api/tasks/{open}/files/report.html"));
    assert_eq!(report.header("content-disposition"), format!("attachment; filename=\"{open:.8}-report.html\""));
    assert_eq!(report.header("content-type"), "application/octet-stream");
    assert!(report.header("content-security-policy").contains("sandbox"));
}

#[test]
fn a_file_of_several_megabytes_arrives_whole() {
    let console = Console::start();
    let operator = console.logged_in("operator");
    let session = operator.submit(steps(&[("wait", "duration", 300.0)]));
    until("its record", || operator.get("/api/history").body.contains(&session).then_some(()));
    let name = format!("state/sessions/{session}/samples.csv");
    let rows = (0..400_000).map(|row| format!("{row},°C\n"));
    let long = console.site.read(&name) + &rows.collect::<String>();
    std::fs::write(console.site.path(&name), &long).unwrap();
    assert!(operator.get(&format!("/api/tasks/{session}/files/samples.csv")).body == long);
    operator.get(&format!("/api/tasks/{session}/files/..%2F..%2Faccounts.json")).refused(409, "no such file");
}
