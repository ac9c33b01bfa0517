//! Run records, history and plots.

mod scale;

use std::fs;
use std::io::{BufRead, BufReader, Write as _};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::lab::*;

const MARKUP: &str = "=cmd|' /C calc'!A0 <script>alert(1)</script>";

fn running(rig: &str, prepare: impl FnOnce(&Site)) -> Site {
    let mut site = Site::of(rig, &["--simulated", "--speed", "120"]);
    prepare(&site);
    site.start_simulators();
    site.start_daemon();
    site
}

/// A local task, which is let go of when this is dropped.
struct Submitted(Child, String);

impl Drop for Submitted {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// Submits a task on the box, and approves it if need be. Gives its id once it has started.
fn start(site: &Site, task: &Value) -> Submitted {
    let count = || site.ok(&["audit", "show"]).matches(" started by").count();
    let (file, before) = (site.path("task.json"), count());
    fs::write(&file, task.to_string()).unwrap();
    let mut command = site.command(&["try", file.to_str().unwrap()]);
    let mut submitted = Submitted(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(), String::new());
    until("the task to start", || {
        if let Some(session) = site.session_waiting_for("approval").filter(|session| session["state"] == "PENDING") {
            site.ok(&["approve", session["session_id"].as_str().unwrap()]);
        }
        (count() > before).then_some(())
    });
    submitted.1 = audit(site, "started").pop().unwrap()["session"].as_str().unwrap().into();
    submitted
}

fn audit(site: &Site, event: &str) -> Vec<Value> {
    let entries = site.ok(&["audit", "show", "--json"]);
    entries.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(|it| it["event"] == event).collect()
}

fn until_closed(site: &Site, session: &str) -> Value {
    until("the task to close", || site.json(&["history", session])["tasks"].get(0).cloned())
}

fn run(site: &Site, task: &Value) -> String {
    let task = start(site, task);
    until_closed(site, &task.1);
    task.1.clone()
}

fn until_at_step(site: &Site, step: usize) {
    until("the step", || (site.json(&["status"])["sessions"][0]["step"] == step).then_some(()));
}

fn plot(site: &Site, session: &str) -> Value {
    ask(site, json!({"plot": {"session": session}}))
}

/// Through the control socket, and for as long as it takes.
fn ask(site: &Site, request: Value) -> Value {
    let mut socket = UnixStream::connect(site.path("state/control.sock")).unwrap();
    writeln!(socket, "{request}").unwrap();
    let mut reply: Value = serde_json::from_str(&BufReader::new(socket).lines().next().unwrap().unwrap()).unwrap();
    assert!(reply["Err"].is_null(), "{reply}");
    reply["Ok"].take()
}

fn record(site: &Site, session: &str) -> Value {
    serde_json::from_str(&site.ok(&["artifact", session, "record.json"])).unwrap()
}

/// Checks that it stands alone and holds these texts. `LABHARNESS_REPORTS` names a folder to keep it in.
#[track_caller]
fn assert_report(site: &Site, session: &str, name: &str, texts: &[&str]) -> String {
    let page = site.ok(&["artifact", session, "report.html"]);
    if let Some(folder) = std::env::var_os("LABHARNESS_REPORTS") {
        fs::write(std::path::Path::new(&folder).join(format!("{name}.html")), &page).unwrap();
    }
    for text in texts {
        assert!(page.contains(text), "the report lacks {text}");
    }
    for text in ["<script", "<link", "<img", "href=", "src=", "url(", "@import", "be drawn"] {
        assert!(!page.contains(text), "the report has {text}");
    }
    page
}

fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

fn operator() -> String {
    nix::unistd::User::from_uid(nix::unistd::Uid::effective()).unwrap().unwrap().name
}

#[test]
fn a_tripped_run_is_recorded_with_the_site_and_instruments_as_they_were() {
    let mut site = running("cvd-furnace", |_| ());
    let mut task = steps(&[ARGON, heat(300.0), ("take_spectrum", "", 0.0), READ, LONG_HOLD, READ]);
    (task["intent"], task["context"]) =
        (json!(format!("Anneal sample 7 at 300 °C. {MARKUP}")), json!({MARKUP: MARKUP}));
    let task = start(&site, &task);
    let (session, first_rig) = (task.1.as_str(), site.read("rig.toml"));
    until_at_step(&site, 5);
    let rows = |site: &Site| plot(site, session)["time"].as_array().unwrap().len();
    let await_rows = |site: &Site| {
        let before = rows(site);
        until("more samples", || (rows(site) > before + 2).then_some(()));
    };
    site.ok(&["pause", session]);
    await_rows(&site);
    site.ok(&["resume", session]);
    assert!(site.fails(&["artifact", &session[..8], "report.html"]).contains("is still live"));
    site.stop_daemon();
    site.edit("rig.toml", "[buses]", "# Rewired.\n[buses]");
    site.start_daemon();
    await_rows(&site);
    site.sim(json!({"op": "set", "channel": "tube.temperature", "value": 1100.0}));
    let listed = until_closed(&site, session);
    let second_rig = site.read("rig.toml");
    site.stop_daemon();
    site.edit("rig.toml", "# Rewired.", "# Rewired again.");
    site.start_daemon();

    let record = record(&site, session);
    let acts: Vec<_> = record["acts"].as_array().unwrap().iter().map(|act| act["event"].as_str().unwrap()).collect();
    assert_eq!(acts, ["submitted", "approved", "paused", "resumed"]);
    assert_eq!((&record["acts"][1]["by"], &record["models"]), (&json!(operator()), &json!([])));
    let setups = record["setups"].as_array().unwrap();
    let rigs: Vec<_> = setups.iter().map(|setup| setup["files"]["rig.toml"].as_str().unwrap()).collect();
    assert_eq!(rigs, [sha256(&first_rig), sha256(&second_rig)]);
    let instrument =
        |name: &str| setups[0]["instruments"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    assert_eq!(
        (&instrument("hydrogen")["address"], &instrument("hydrogen")["port"]),
        (&json!("B"), &json!("sim/ports/gas"))
    );
    assert!(instrument("furnace")["answer"].is_null() && instrument("argon")["answer"].is_string());
    assert!(instrument("spectrometer")["answer"].as_str().unwrap().contains("SIM-RAMAN"));
    let trip = &record["trips"][0];
    assert_eq!(
        (trip["name"].as_str(), &trip["channel"]),
        (site.latched().first().map(|it| &**it), &json!("tube.temperature"))
    );
    assert_eq!(plot(&site, session)["trips"][0]["name"], trip["name"]);

    let texts =
        ["Simulated run.", "temperature = 300 °C", "tripped on", "paused by", "the daemon wasn", "&lt;script&gt;"];
    let page = assert_report(&site, session, "furnace", &texts);
    assert!(page.contains(&sha256(&first_rig)) && page.contains("spectrum-1.csv, from step 3"));
    let files: Vec<_> = listed["files"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()).collect();
    assert_eq!(files, ["samples.csv", "spectrum-1.csv", "record.json", "report.html", "result.json"]);
    let read: Vec<_> = audit(&site, "artifact_read").iter().map(|it| it["details"]["name"].clone()).collect();
    assert_eq!(read, ["record.json", "samples.csv", "report.html"]);
}

#[test]
fn a_sweep_is_reported_with_its_curve_and_no_text_reaches_a_cell() {
    let site = running("iv-bench", |_| ());
    let sweep = json!({"skill": "sweep_voltage", "args": {"start": 0, "stop": 2, "step": 0.1}});
    let task =
        json!({"capability": "electrical-test", "intent": MARKUP, "inputs": {"steps": [sweep], "sample": MARKUP}});
    let session = run(&site, &task);
    assert_report(
        &site,
        &session,
        "sweep",
        &["current (A)", "simulated data", "MODEL 2000", "DP83", "stop = 2 V", "COMPLETED"],
    );
    for artifact in record(&site, &session)["artifacts"].as_array().unwrap() {
        let text = site.ok(&["artifact", &session, artifact["name"].as_str().unwrap()]);
        assert_eq!(artifact["checksum"], format!("sha256:{}", sha256(&text)));
        let is_inert = |cell: &str| {
            cell.is_empty()
                || cell.parse::<f64>().is_ok()
                || cell.trim_start_matches('"').starts_with(char::is_alphanumeric)
        };
        assert!(
            artifact["type"] != "text/csv" || text.split([',', '\n']).all(is_inert) && !text.contains("calc"),
            "{text}"
        );
    }
}

#[test]
fn a_t4_record_is_sealed_and_says_who_kept_its_data_back() {
    let site = running("cvd-furnace", |_| ());
    let mut task = steps(&[("flow_argon", "flow", 47.25), ("wait", "duration", 400.0), READ]);
    (task["intent"], task["constraints"]) = (json!("project nightjar"), json!({"data_classification": "T4"}));
    let task = start(&site, &task);
    until("the wait for a release", || site.session_waiting_for("approval"));
    assert!(plot(&site, &task.1)["channels"]["argon.setpoint"].as_array().unwrap().contains(&json!(47.25)));
    site.fails(&["artifact", &task.1, "record.json"]);
    site.ok(&["deny", &task.1]);
    assert_eq!(site.json(&["history", "NIGHTJAR"])["tasks"][0]["session_id"], task.1);
    let withheld = format!("withheld by {}", operator());
    assert_report(&site, &task.1, "sealed", &["T4 data.", &withheld, "t released", "nightjar", "argon.setpoint"]);
    assert!(["nightjar", "47.25 sccm", "has_identity_query"].iter().all(|text| !site.state_holds(text)));
}

#[test]
fn a_record_outlasts_its_samples_and_a_restore_but_not_forgetting() {
    let mut site = running("cvd-furnace", |_| ());
    let task = start(&site, &steps(&[READ, LONG_HOLD]));
    let session = task.1.as_str();
    until("a sample", || plot(&site, session)["time"].get(0).cloned());
    site.ok(&["cancel", session]);
    until_closed(&site, session);
    let page =
        assert_report(&site, session, "aborted", &["ABORTED", "aborted by", "temperature", "ended here", "<svg"]);
    let dump = site.path("dump.jsonl").display().to_string();
    site.ok(&["backup", &dump]);
    site.stop_daemon();
    fs::remove_dir_all(site.path("state")).unwrap();
    site.ok(&["restore", &dump]);
    site.start_daemon();
    assert_eq!(site.ok(&["artifact", session, "report.html"]), page);

    site.stop_daemon();
    site.configure("[storage]\nkeep_samples = '1 s'");
    site.start_daemon();
    until("the samples to go", || (plot(&site, session)["time"] == json!([])).then_some(()));
    assert_report(&site, session, "expired", &["They are no longer kept.", "Alicat"]);
    site.ok(&["forget", &session[..6].to_uppercase()]);
    assert!(site.fails(&["artifact", session, "report.html"]).contains("no longer kept"));
    assert!(site.fails(&["artifact", &session[..6], "report.html"]).contains("there is no session"));
    assert_eq!(site.json(&["history"])["tasks"], json!([]));
}

#[test]
fn history_finds_tasks_by_words_outcome_and_id_and_keeps_their_text_inert() {
    let site = running("cvd-furnace", |_| ());
    let task = |intent: &str, field: &str| {
        let mut task = steps(&[READ]);
        (task["intent"], task["expected_output"]) = (json!(intent), json!({"required_fields": [field]}));
        run(&site, &task)
    };
    let ids = [task("Film on Sapphire\u{1b}[2J\nnext", "temperature"), task("film on silicon", "pressure")];
    let found = |words: &[&str]| -> Vec<_> {
        let history = site.json(&[&["history"], words].concat());
        let tasks = history["tasks"].as_array().unwrap().iter();
        tasks.map(|task| ids.iter().position(|id| task["session_id"] == *id).unwrap()).collect()
    };
    assert_eq!(found(&["FILM", "local", "furnace-process"]), [1, 0]);
    assert_eq!([found(&["sapphire"]), found(&["failed"]), found(&[&ids[0][..6]])], [[0], [1], [0]]);
    assert!(found(&["sapphire", "silicon"]).is_empty());
    assert_eq!(found(&["--before", until_closed(&site, &ids[1])["closed_at"].as_str().unwrap()]), [0]);
    assert!(site.ok(&["history"]).contains(r"Sapphire\u{1b}[2J\nnext"));
    assert!(site.fails(&["artifact", &ids[0][..5], "result.json"]).contains("at least 6 characters"));
    assert!(site.fails(&["artifact", &ids[0], "../../token.key"]).contains("no such file"));
}
