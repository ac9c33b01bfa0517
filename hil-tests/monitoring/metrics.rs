//! `/metrics` and `/health`, and what no way out may give away.

use crate::lab::output_of;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use super::hook::Hook;
use super::mosquitto::Mosquitto;
use super::*;
use crate::lab::{ARGON, heat};
use crate::third_party::free_ports;

fn setting(port: u16) -> String {
    format!("metrics.listen = '127.0.0.1:{port}'")
}

/// The status and the body.
fn get(port: u16, path: &str) -> (u16, String) {
    let (mut stream, mut reply) =
        (until("the listener", || TcpStream::connect(("127.0.0.1", port)).ok()), String::new());
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
}

/// A page that has all of these, each at the start of a line.
#[track_caller]
fn until_scraped(port: u16, series: &[&str]) -> String {
    let has_all = |page: &String| series.iter().all(|series| page.contains(&format!("\nlabharness_{series}")));
    until(&series.join(", "), || Some(get(port, "/metrics").1).filter(has_all))
}

#[track_caller]
fn assert_promtool_passes(site: &Site, page: &str) {
    fs::write(site.path("page"), page).unwrap();
    output_of(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(site.path("page")).unwrap()));
}

#[test]
fn promtool_passes_the_metrics_and_health_follows_the_rig() {
    let ([port], hook) = (free_ports(), Hook::start());
    let site = monitored(&format!("{}\n{}", setting(port), hook.setting()));
    let _task = holding(&site, &[ARGON, heat(60.0)]);
    let running = [
        "sessions{state=\"RUNNING\"} 1",
        "hazard_live{hazard=\"heat\"} 1",
        "reading{channel=\"furnace.temperature\",unit=\"°C\"} ",
        "reading{channel=\"gas_detector.level\"",
        "latched 0",
        "store_up 1",
    ];
    assert_promtool_passes(&site, &until_scraped(port, &running));
    assert_eq!(get(port, "/health"), (200, "{\"healthy\":true,\"reasons\":[]}\n".into()));
    assert_eq!(get(port, "/").0, 404);

    site.ok(&["estop"]);
    site.fault("detector_loop_broken", true);
    let tripped = [
        "latched 1",
        "latched_cause{cause=\"estop\"} 1",
        "trips_total 1",
        "alarms{acknowledged=\"false\",kind=\"trip\"} 1",
        "mode{mode=\"read_only\"} 1",
        "reading_stale{channel=\"gas_detector.level\"} 1",
    ];
    let page = until_scraped(port, &tripped);
    assert_promtool_passes(&site, &page);
    assert!(!page.contains("labharness_reading{channel=\"gas_detector.level\""));
    site.ok(&["acknowledge"]);
    let (status, health) = get(port, "/health");
    assert!(status == 503 && health.contains("tripped on estop"), "{health}");
    site.fault("detector_loop_broken", false);
    until("health to return", || (site.say_yes() && get(port, "/health").0 == 200).then_some(()));
}

#[test]
fn a_port_that_is_taken_stops_nothing_and_idle_clients_are_dropped() {
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = squatter.local_addr().unwrap().port();
    let site = monitored(&format!("lost_after = '0 s'\n{}", setting(port)));
    assert!(until_alarm(&site, "monitoring")["message"].as_str().unwrap().contains("can't listen"));
    drop(squatter);
    until_quiet(&site);

    let idle: Vec<_> = (0..50).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();
    assert_eq!(get(port, "/health").0, 200);
    for mut client in idle {
        client.set_nonblocking(true).unwrap();
        until("an idle client to be dropped", || client.read(&mut [0]).ok().filter(|count| *count == 0));
    }
}

#[test]
fn a_secret_task_gives_away_neither_words_nor_readings() {
    let ([port], hook, broker) = (free_ports(), Hook::start(), Mosquitto::start());
    let (staff, site) = (broker.subscribe(), monitored(&[setting(port), hook.setting(), broker.setting()].join("\n")));
    staff.until("telemetry", |it| it["readings"]["argon.flow"]["value"].is_number());
    let mut task = steps(&[("flow_argon", "flow", 47.25), heat(60.0), LONG_HOLD]);
    (task["intent"], task["constraints"]) = (json!("project nightjar"), json!({"data_classification": "T3"}));
    let (session, _caller) = submit(&site, &task);
    hook.until("raised", "approval");
    site.ok(&["approve", &session]);
    until_held(&site, 1.0);
    let during = until_scraped(port, &["sessions{state=\"RUNNING\"} 1"]);
    staff.until("telemetry", |it| it["sessions"][0]["state"] == "RUNNING");

    site.ok(&["sim", "set", "tube.temperature", "1111"]);
    hook.until("raised", "trip");
    let after = until_scraped(port, &["sessions{state=\"RUNNING\"} 0", "latched 1"]);
    staff.until("telemetry", |it| it["sessions"] == json!([]) && it["trips"] == 1);
    assert!(site.ok(&["status"]).contains("reads 1111"), "operators still see it");

    for page in [&during, &after] {
        assert!(page.contains("labharness_readings_withheld 1") && !page.contains("labharness_reading{"), "{page}");
    }
    let since_it_came = staff.heard("telemetry").into_iter().skip_while(|it| !it["sessions"][0].is_object());
    for state in since_it_came {
        assert!(state["readings"].as_object().unwrap().values().all(|it| it["value"].is_null()), "{state}");
    }
    let told = json!([hook.posts(), staff.heard(""), during, after, get(port, "/health").1]).to_string();
    for secret in ["nightjar", "flow_argon", "47.25 ", ":47.25,", "1111 ", ":1111.0"] {
        assert!(!told.contains(secret), "{secret}");
    }
}
