//! The listener: its port, TLS, its limits, and the e-stop's way past everything else.

use std::fs::File;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use nix::sys::stat::Mode;
use serde_json::json;

use super::client::Client;
use super::{Console, PASSWORD, listen_line};
use crate::lab::{ARGON, LONG_HOLD, Site, steps, until};

const TLS: &str = "certificate_file = \"web.crt\"\nkey_file = \"web.key\"";

fn make_certificate(site: &Site, name: &str) {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -out {name}.crt -subj /CN=box \
         -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE"
    );
    let made = Command::new("openssl").args(arguments.split(' ')).current_dir(site.path("")).output().unwrap();
    assert!(made.status.success());
}

#[test]
fn a_taken_port_is_reported_and_then_used_once_it_is_free() {
    let mut site = Site::simulated(1, &[]);
    assert!(listen_line(&site).contains("127.0.0.1:") && !listen_line(&site).contains("8750"));
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = squatter.local_addr().unwrap();
    site.edit("labharness.toml", &listen_line(&site), &format!("listen = \"{address}\""));
    site.start_simulators();
    site.start_daemon();
    let complaint = format!("web console isn't available: can't listen on {address}");
    until("the complaint", || {
        (site.ok(&["status"]).contains(&complaint) && site.read("run.log").contains(&complaint)).then_some(())
    });
    drop(squatter);
    until("the console", || site.ok(&["status"]).contains(&format!("Web console: http://{address}")).then_some(()));
    Client::of(&format!("http://{address}")).log_in("anyone", PASSWORD).refused(401, "labharness user add");
}

#[test]
fn check_wants_tls_and_names_beyond_loopback() {
    let site = Site::simulated(1, &[]);
    let edit = |from: &str, to: &str| site.edit("labharness.toml", from, to);
    make_certificate(&site, "web");
    make_certificate(&site, "other");
    edit(&listen_line(&site), "listen = \"0.0.0.0:8750\"");
    assert!(site.fails(&["check"]).contains("in the clear"));
    edit("[web]", &format!("[web]\n{TLS}"));
    assert!(site.fails(&["check"]).contains("under `hosts`"));
    edit("[web]", "[web]\nhosts = [\"https://box.test\"]");
    assert!(site.fails(&["check"]).contains("no scheme"));
    edit("https://box.test", "box.test");
    site.ok(&["check"]);
    edit("web.key", "other.key");
    assert!(site.fails(&["check"]).contains("matching pair"));
}

#[test]
fn a_missing_certificate_costs_the_console_but_not_the_daemon() {
    let mut site = Site::simulated(1, &[]);
    site.edit("labharness.toml", "[web]", &format!("[web]\n{TLS}"));
    site.start_simulators();
    site.start_daemon();
    let problem = until("the problem", || site.json(&["status"])["web"]["problem"].as_str().map(String::from));
    assert!(problem.contains("web.crt"), "{problem}");
}

#[test]
fn under_tls_the_cookie_is_secure_and_plain_http_gets_nothing() {
    let console = Console::start_with(TLS, |site| make_certificate(site, "web"));
    let mut client = console.stranger().trusting(&console.site.read("web.crt"));
    assert!(client.log_in("operator", PASSWORD).header("set-cookie").ends_with("; Secure"));
    client.get("/api/rig").ok();
    client.with("Origin", &console.url.replace("https", "http")).post("/api/estop", json!({})).refused(403, "Origin");
    assert_eq!(console.stranger().get("/").status, 0);
}

#[test]
fn large_malformed_and_slow_requests_are_turned_away() {
    let console = Console::start();
    let client = console.stranger();
    let login = client.request("POST", "/api/login", "{}");
    let (slow_head, slow_body) = (client.begin(&login[..20]), client.begin(&login[..login.len() - 1]));
    client.post("/api/login", json!({"name": "x".repeat(70_000), "password": ""})).refused(413, "bytes");
    client.post("/api/login", json!({"name": 1})).refused(400, "can't read");
    assert_eq!(client.with("Cookie", &"x".repeat(40_000)).get("/").status, 431);
    client.get("/../mod.rs").refused(404, "no such page");
    Client::reply(slow_body).refused(408, "too slowly");
    assert_ne!(Client::reply(slow_head).status, 200);
}

#[test]
fn the_estop_passes_idle_connections_waiting_logins_and_a_stuck_store() {
    let console = Console::start();
    let (site, operator) = (&console.site, console.logged_in("operator"));
    let session = operator.submit(steps(&[ARGON, LONG_HOLD]));
    let (samples, pipe) = (site.path(&format!("state/sessions/{session}/samples.csv")), site.path("pipe"));
    until("the first sample", || samples.exists().then_some(()));
    // Writing to a full pipe hangs, as writing to a dying disk does.
    nix::unistd::mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    let mut full = File::options().read(true).write(true).custom_flags(nix::libc::O_NONBLOCK).open(&pipe).unwrap();
    while full.write(&[b'\n'; 4096]).is_ok() {}
    std::fs::rename(&pipe, samples).unwrap();
    let begin = |method, path: &str, body: &str| operator.begin(&operator.request(method, path, body));
    operator.status_when("the store to be stuck", |status| status["problem"].is_string());

    let pause = json!({"verb": "pause", "session": session}).to_string();
    let _commands: Vec<_> = (0..8).map(|_| begin("POST", "/api/control", &pause)).collect();
    let _logins: Vec<_> = (0..8).map(|_| begin("POST", "/api/login", r#"{"name":"a","password":"b"}"#)).collect();
    let _idle: Vec<_> = (0..100).map(|_| operator.begin("GET /")).collect();
    operator.post("/api/estop", json!({}));
    let status = site.json(&["status"]);
    assert!(status["latched"] == json!(["estop"]) && status["problem"].is_string(), "{status}");
}
