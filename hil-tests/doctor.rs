//! `labharness doctor`: each check passing and failing, and its remedies pasted where that is harmless.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::process::Command;
use std::time::{Duration, SystemTime};

use lapin::ExchangeKind;
use lapin::options::{BasicGetOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use serde_json::{Value, json};

use crate::lab::broker::{PASSWORD, Vhost};
use crate::lab::caller::Caller;
use crate::lab::disk::{Disk, can_mount};
use crate::lab::*;

const NOBODY: u32 = 65_534;

struct Findings(Vec<Value>);

impl Findings {
    fn of(site: &Site) -> Self {
        Self::from(site.command(&["doctor", "--json"]))
    }

    /// Checks what holds for every run: the exit code follows the failures, and whatever isn't ok has a remedy.
    fn from(mut command: Command) -> Self {
        let output = command.output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let findings = report["findings"].as_array().unwrap().clone();
        let has_failed = findings.iter().any(|finding| finding["level"] == "failure");
        assert_eq!((output.status.code(), &report["ok"]), (Some(has_failed.into()), &json!(!has_failed)));
        for finding in findings.iter().filter(|finding| finding["level"] != "ok") {
            output_of(Command::new("sh").args(["-n", "-c", finding["remedy"].as_str().unwrap()]));
        }
        Self(findings)
    }

    /// `what` is a check and the start of a subject, such as "ports meter". Gives the remedy.
    #[track_caller]
    fn has(&self, what: &str, level: &str, words: &str) -> String {
        let (check, subject) = what.split_once(' ').unwrap_or((what, ""));
        let is_it = |it: &&Value| it["check"] == check && it["subject"].as_str().unwrap().starts_with(subject);
        let found = self.0.iter().find(is_it).unwrap_or_else(|| panic!("no {what} in {:#}", json!(self.0)));
        assert!(found["level"] == level && found["message"].as_str().unwrap().contains(words), "{found:#}");
        found["remedy"].as_str().unwrap_or_default().into()
    }
}

/// Runs a remedy that only changes the test's own files.
fn paste(remedy: &str) {
    output_of(Command::new("sh").args(["-c", &remedy.replace("sudo ", "")]));
}

/// With a cache of its own, which is empty.
fn bench(options: &[&str]) -> Site {
    let mut site = Site::of("iv-bench", &[&["--simulated"], options].concat());
    site.environment.push(("LABHARNESS_CACHE", site.path("cache")));
    site
}

fn is_root() -> bool {
    nix::unistd::Uid::effective().is_root()
}

#[test]
fn without_a_daemon_instruments_hear_identity_queries_and_nothing_else() {
    let mut site = bench(&[]);
    let findings = Findings::of(&site);
    assert!(findings.has("ports meter", "failure", "simulator isn't running").ends_with(" sim"));
    findings.has("instruments meter", "failure", "can't open the port");
    site.start_simulators();
    site.sim(json!({"op": "tap", "on": true}));
    let findings = Findings::of(&site);
    findings.has("site files", "ok", "valid");
    findings.has("ports meter", "ok", "may open");
    findings.has("instruments meter", "ok", "MODEL 2000");
    findings.has("instruments supply", "ok", "DP83");
    let read = findings.has("instruments relays", "warning", "no identity query");
    let tapped = site.sim(json!({"op": "frames"}));
    let sent = tapped["frames"].as_array().unwrap().iter().filter(|frame| frame["from"] == "host");
    let sent: Vec<_> =
        sent.map(|frame| hex::decode(frame["hex"].as_str().unwrap()).unwrap().trim_ascii().to_vec()).collect();
    assert_eq!(sent, [b"*IDN?"; 2]);
    assert!(site.log().is_empty() && !site.path("state").exists());
    paste(&read.replacen("labharness", env!("CARGO_BIN_EXE_labharness"), 1));
    assert!(site.ok(&["doctor"]).contains("Failures: 0."));

    site.edit("instruments/keithley-2000.toml", "\"MODEL 2000\"", "\"MODEL 2010\"");
    site.fault("unplug.supply", true);
    let findings = Findings::of(&site);
    findings.has("instruments meter", "failure", "isn't the instrument that its driver expects");
    findings.has("instruments supply", "failure", "no reply");

    let lock = fs::File::open(site.path("")).unwrap();
    lock.lock().unwrap();
    Findings::of(&site).has("instruments", "failure", "another labharness");
}

#[test]
fn a_running_daemon_asks_the_instruments_and_says_what_it_runs() {
    let mut site = bench(&[]);
    site.start_simulators();
    site.start_daemon();
    let findings = Findings::of(&site);
    findings.has("site daemon", "ok", "it is running");
    findings.has("instruments meter", "ok", "MODEL 2000");
    findings.has("instruments relays", "ok", "readings are sound");

    site.configure("# A note.\n");
    site.fault("unplug.meter", true);
    site.fault("unplug.relays", true);
    until("stale readings", || site.json(&["status"])["readings"]["lid.closed"]["value"].is_null().then_some(()));
    let findings = Findings::of(&site);
    findings.has("site files", "warning", "changed since");
    findings.has("instruments meter", "failure", "no reply");
    findings.has("instruments relays", "failure", "Waveshare");
    findings.has("instruments supply", "ok", "DP83");

    site.signal_daemon(nix::sys::signal::Signal::SIGSTOP);
    Findings::of(&site).has("site daemon", "failure", "doesn't answer");
}

#[test]
fn an_invalid_or_hanging_site_is_the_only_finding() {
    let site = bench(&[]);
    site.edit("rig.toml", "[buses]", "[busses]");
    let findings = Findings::of(&site);
    assert!(findings.has("site", "failure", "did you mean `buses`").contains("+3 ") && findings.0.len() == 1);
    fs::remove_file(site.path("rig.toml")).unwrap();
    nix::unistd::mkfifo(&site.path("rig.toml"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    Findings::of(&site).has("site", "failure", "didn't end within 10 s");
}

#[test]
fn a_check_that_hangs_costs_only_its_own_findings() {
    let site = bench(&[]);
    fs::remove_file(site.path("data.key")).unwrap();
    nix::unistd::mkfifo(&site.path("data.key"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let findings = Findings::of(&site);
    findings.has("secrets", "failure", "didn't end within 10 s");
    findings.has("proofs", "ok", "simulated");
}

#[test]
fn secrets_and_ports_are_judged_for_the_owner_of_the_state() {
    let mut site = bench(&[]);
    site.start_simulators();
    Findings::of(&site).has("secrets data.key", "ok", "600");
    fs::set_permissions(site.path("data.key"), Permissions::from_mode(0o604)).unwrap();
    paste(&Findings::of(&site).has("secrets data.key", "failure", "any user"));
    let hook = "[monitoring.webhooks.chat]\nurl = 'http://127.0.0.1:9/token'\n";
    site.configure(hook);
    Findings::of(&site).has("secrets labharness.toml", "failure", "any user");
    site.edit("labharness.toml", hook, "");
    site.configure("[broker]\nurl = 'amqp://box:hunter2@127.0.0.1/lab'\nca_file = 'none'\n");
    let findings = Findings::of(&site);
    findings.has("secrets data.key", "ok", "600");
    findings.has("secrets labharness.toml", "failure", "any user");
    findings.has("broker", "failure", "doesn't use TLS");
    assert!(!json!(findings.0).to_string().contains("hunter2"));
    if !is_root() {
        return;
    }
    fs::set_permissions(site.path(""), Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(site.path("state")).unwrap();
    chown(site.path("state"), Some(NOBODY), None).unwrap();
    let findings = Findings::of(&site);
    paste(&findings.has("ports meter", "failure", "nobody may not open"));
    paste(&findings.has("secrets data.key", "failure", "nobody can't read"));
    let findings = Findings::of(&site);
    findings.has("ports meter", "ok", "nobody may open");
    findings.has("ports supply", "failure", "nobody may not open");
    findings.has("secrets data.key", "ok", "600");
    fs::write(site.path("data.key"), "no key").unwrap();
    Findings::of(&site).has("secrets data.key", "failure", "64 hexadecimal");
}

#[test]
fn a_real_site_hears_of_missing_ports_port_grabbers_and_missing_proofs() {
    let mut site = Site::of("iv-bench", &[]);
    site.environment.push(("LABHARNESS_CACHE", site.path("cache")));
    let ports = regex::Regex::new(r#"port = "[^"]*/([^"/]*)""#).unwrap();
    fs::write(site.path("rig.toml"), &*ports.replace_all(&site.read("rig.toml"), r#"port = "absent/$1""#)).unwrap();
    let findings = Findings::of(&site);
    findings.has("ports meter", "failure", "absent/");
    findings.has("proofs", "failure", "lid_closed");
    for grabber in ["ModemManager", "brltty"] {
        // Unless this box really has it.
        if findings.0.iter().any(|it| it["subject"] == grabber && it["level"] == "ok") {
            symlink("/bin/sh", site.path(grabber)).unwrap();
            let mut namesake = Command::new(site.path(grabber)).stdin(std::process::Stdio::piped()).spawn().unwrap();
            assert!(Findings::of(&site).has(&format!("port_grabbers {grabber}"), "warning", "it ").contains(grabber));
            namesake.wait().unwrap();
        }
    }
}

#[test]
fn a_clock_behind_the_audit_log_fails() {
    let site = bench(&[]);
    site.edit("labharness.toml", "callee", "clock_has_battery = true\ncallee");
    Findings::of(&site).has("clock", "ok", "");
    fs::create_dir(site.path("state")).unwrap();
    let log = fs::File::create(site.path("state/audit.jsonl")).unwrap();
    log.set_modified(SystemTime::now() + Duration::from_secs(86_400)).unwrap();
    Findings::of(&site).has("clock", "failure", "audit log was last written");
}

#[test]
fn a_filling_disk_warns_and_then_fails() {
    if !can_mount() {
        return;
    }
    let site = bench(&[]);
    let disk = Disk::over(site.path("state"), 64);
    Findings::of(&site).has("disk", "ok", "is free");
    for (megabytes, level) in [(20, "warning"), (2, "failure")] {
        disk.fill_but(megabytes << 20);
        Findings::of(&site).has("disk", level, "is free");
    }
}

#[test]
fn the_model_must_be_whole_and_fit_in_memory() {
    let mut site = bench(&[]);
    assert!(Findings::of(&site).has("model", "warning", "isn't in").ends_with("model pull"));
    site.environment.clear();
    let findings = Findings::of(&site);
    findings.has("model smollm3", "ok", "runtime");
    let message = findings.0.iter().find(|it| it["check"] == "model").unwrap()["message"].as_str().unwrap();
    let real = std::path::Path::new(message.split_once(" are in ").unwrap().1.trim_matches('\''));

    // A likeness of it, whose files hold nothing.
    let mut manifest: Value =
        serde_json::from_slice(&fs::read(real.join("model-smollm3-3b/manifest.json")).unwrap()).unwrap();
    site.environment.push(("LABHARNESS_CACHE", site.path("cache")));
    let (model, runtime) = (site.path("cache/model-smollm3-3b"), "libonnxruntime.so.1.32.0");
    fs::create_dir_all(&model).unwrap();
    symlink(real.join(runtime), site.path("cache").join(runtime)).unwrap();
    for (bytes, level) in [(1_u64 << 20, "ok"), (1 << 40, "failure")] {
        for (name, file) in manifest["files"].as_object_mut().unwrap() {
            file["bytes"] = json!(bytes);
            fs::File::create(model.join(name)).unwrap().set_len(bytes).unwrap();
        }
        fs::write(model.join("manifest.json"), manifest.to_string()).unwrap();
        Findings::of(&site).has("model memory", level, "needs about");
    }
    fs::remove_file(site.path("cache").join(runtime)).unwrap();
    fs::write(site.path("cache").join(runtime), "another library").unwrap();
    Findings::of(&site).has("model", "failure", "isn't ONNX Runtime");
    fs::write(model.join("tokenizer.json"), "cut short").unwrap();
    Findings::of(&site).has("model", "failure", "tokenizer.json is missing or damaged");
}

#[test]
fn real_time_priority_is_reported_as_the_kernel_grants_it() {
    let site = bench(&[]);
    let is_granted = Command::new("chrt").args(["-f", "1", "true"]).output().unwrap().status.success();
    Findings::of(&site).has("priority", if is_granted { "ok" } else { "warning" }, "real-time");
    let (mut limited, doctor) = (Command::new("prlimit"), site.command(&["doctor", "--json"]));
    limited.arg("--rtprio=0").args(["setpriv", "--bounding-set=-sys_nice"].into_iter().filter(|_| is_root()));
    limited.arg(doctor.get_program()).args(doctor.get_args()).envs(site.environment.clone());
    Findings::from(limited).has("priority", "warning", "no real-time priority");
}

#[test]
fn each_right_at_the_broker_is_tried_without_touching_a_command_an_event_or_the_claim() {
    // The user is new, so it has no rights but those given here.
    let vhost = Vhost::new();
    let mut site = bench(&["--broker", &vhost.url("patient"), "--callee", "box", "--caller", "alpha=alpha"]);
    Findings::of(&site).has("broker", "failure", "refused the login");
    vhost.control(&["add_user", "patient", PASSWORD]);
    Findings::of(&site).has("broker", "failure", "NOT_ALLOWED");
    let permit =
        |rights: [&str; 3]| vhost.control(&[&["set_permissions", "-p", &vhost.name, "patient"][..], &rights].concat());
    for (name, kind) in [("hcp.commands", ExchangeKind::Direct), ("hcp.events", ExchangeKind::Topic)] {
        let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
        vhost
            .attempt("box", async |it| it.exchange_declare(name.into(), kind, durable, Default::default()).await)
            .unwrap();
    }
    let caller = Caller::connect(&vhost, "alpha");
    permit(["^$"; 3]);
    let all = "declare hcp.cmd.box, or bind hcp.cmd.box to hcp.commands, or read hcp.cmd.box, or declare hcp.cmd.box.lock, \
               or publish to alpha";
    Findings::of(&site).has("broker", "failure", all);
    let least = site.json(&["broker", "definitions"])["permissions"].take();
    let least = least.as_array().unwrap().iter().find(|rights| rights["user"] == "patient").unwrap();
    permit(["configure", "write", "read"].map(|right| least[right].as_str().unwrap()));
    Findings::of(&site).has("broker", "ok", "logs in");
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    let declared =
        vhost.attempt("box", async |it| it.queue_declare("hcp.cmd.box".into(), passive, Default::default()).await);
    assert!(declared.is_err(), "the doctor shouldn't have made the queue");

    site.start_simulators();
    site.start_daemon();
    until("the link", || (site.json(&["status"])["broker"] == "connected").then_some(()));
    Findings::of(&site).has("broker", "ok", "logs in");
    assert!(!site.read("run.log").contains("no link"));
    site.stop_daemon();
    caller.submit(&steps(&[READ]));
    Findings::of(&site).has("broker", "ok", "logs in");
    let waiting = vhost.attempt("box", async |it| it.basic_get("hcp.cmd.box".into(), BasicGetOptions::default()).await);
    assert!(!waiting.unwrap().unwrap().delivery.redelivered && caller.received().is_empty());

    vhost.control(&["set_topic_permissions", "-p", &vhost.name, "patient", "hcp.events", r"^beta\.", ""]);
    Findings::of(&site).has("broker", "failure", "may not publish to alpha");
    site.edit("labharness.toml", "[broker]", "[broker]\nqueue_type = 'quorum'");
    Findings::of(&site).has("broker", "failure", "another type");
}

#[test]
fn a_broker_that_never_answers_fails_in_time() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let site = bench(&["--broker", &format!("amqp://box:{PASSWORD}@{}/lab", silent.local_addr().unwrap())]);
    Findings::of(&site).has("broker", "failure", "didn't answer in 15 s");
}
