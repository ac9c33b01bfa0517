//! A 72-hour task, and 10,000 closed ones. With `--release -- --nocapture`, they print the manual's figures.

use std::fmt::Write;
use std::time::Instant;

use base64::prelude::*;
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use jiff::Timestamp;

use super::*;

const ROWS: i64 = 72 * 3600;
/// Well under the size of the file, or of the store.
const MAX_GROWTH_MB: f64 = 16.0;

fn peak_mb(site: &Site) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", site.daemon_id())).unwrap();
    status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}

fn timed<T>(site: &Site, what: &str, work: impl FnOnce() -> T) -> T {
    let (began, before_mb) = (Instant::now(), peak_mb(site));
    let outcome = work();
    println!("{what}: {:.3} s, peak memory {before_mb:.1} to {:.1} MB", began.elapsed().as_secs_f64(), peak_mb(site));
    outcome
}

/// Days of noisy readings under these headings, with one spike.
fn days_of_samples(headings: &str) -> Vec<String> {
    let start = Timestamp::now().as_second() - ROWS;
    let row = |second: i64| {
        let mut line = format!("{:.3},{second}.0", Timestamp::from_second(start + second).unwrap());
        for heading in headings.split(',').skip(2) {
            let value = match heading {
                _ if !heading.contains('(') => (second / 40_000 % 2) as f64,
                "\"tube.temperature (°C)\"" if second == 123_457 => 999.0,
                _ => fastrand::u32(70_000..71_000) as f64 / 100.0,
            };
            write!(line, ",{value}").unwrap();
        }
        line + "\n"
    };
    [format!("{headings}\n")].into_iter().chain((0..ROWS).map(row)).collect()
}

fn serve_days_of_samples(class: &str) {
    let mut site = running("cvd-furnace", |_| ());
    let headings = site.ok(&["artifact", &run(&site, &steps(&[("wait", "duration", 240.0)])), "samples.csv"]);
    let lines = days_of_samples(headings.lines().next().unwrap());
    let mut task = steps(&[LONG_HOLD]);
    task["constraints"] = json!({"data_classification": class});
    let task = start(&site, &task);
    let (session, name) = (task.1.as_str(), format!("{}/samples.csv", task.1));
    until("a sample", || plot(&site, session)["time"].get(0).cloned());
    site.stop_daemon();
    if class == "T3" {
        let cipher = XChaCha20Poly1305::new_from_slice(&hex::decode(site.read("data.key").trim()).unwrap()).unwrap();
        let seal = |line: &String| {
            let nonce: [u8; 24] = std::array::from_fn(|_| fastrand::u8(..));
            let sealed = cipher.encrypt(&XNonce::from(nonce), Payload { msg: line.as_bytes(), aad: name.as_bytes() });
            BASE64_STANDARD.encode([&nonce[..], &sealed.unwrap()].concat()) + "\n"
        };
        fs::write(site.path(&format!("state/sessions/{name}.sealed")), lines.iter().map(seal).collect::<String>())
    } else {
        fs::write(site.path(&format!("state/sessions/{name}")), lines.concat())
    }
    .unwrap();
    site.start_daemon();
    let before_mb = peak_mb(&site);

    timed(&site, "close", || (site.ok(&["cancel", session]), until_closed(&site, session)));
    let plot = timed(&site, "plot", || plot(&site, session));
    let tube = plot["channels"]["tube.temperature"].as_array().unwrap();
    assert!((1000..=2000).contains(&tube.len()) && tube.contains(&json!(999.0)));
    timed(&site, "report", || assert_report(&site, session, "days", &["thinned", "(h)"]));
    let csv = timed(&site, "download", || site.ok(&["artifact", session, "samples.csv"]));
    println!("samples.csv: {:.1} MB", csv.len() as f64 / 1e6);
    assert!(csv.starts_with(&lines.concat()) && csv.len() as f64 > 1.5e6 * MAX_GROWTH_MB);
    assert_eq!(record(&site, session)["artifacts"][0]["checksum"], format!("sha256:{}", sha256(&csv)));
    assert!(peak_mb(&site) < before_mb + MAX_GROWTH_MB, "{before_mb} to {} MB", peak_mb(&site));
}

#[test]
fn days_of_samples_are_summed_plotted_and_sent_without_being_held_in_memory() {
    serve_days_of_samples("T2");
}

#[test]
#[ignore = "the cipher takes minutes unless it is optimised; run it with --release"]
fn days_of_sealed_samples_are_too() {
    serve_days_of_samples("T3");
}

#[test]
fn ten_thousand_tasks_are_searched_without_being_held_in_memory() {
    let mut site = running("cvd-furnace", |_| ());
    let session = run(&site, &steps(&[READ]));
    let dump = site.path("dump.jsonl");
    site.ok(&["backup", dump.to_str().unwrap()]);
    site.stop_daemon();
    let mut lines: Vec<_> = site.read("dump.jsonl").lines().map(String::from).collect();
    lines.pop();
    let is_own = |line: &&String| ["\"archive/", "\"spine/", "\"due/result/"].iter().any(|key| line.contains(key));
    let own: Vec<_> = lines.iter().filter(is_own).cloned().collect();
    let closed_at = serde_json::from_str::<Value>(&own[0]).unwrap()["value"]["closed_at"].to_string();
    for number in 0..10_000 {
        let (id, at) = (uuid::Uuid::new_v4().to_string(), json!(Timestamp::from_second(number).unwrap()).to_string());
        let copies = own.iter().map(|line| line.replace(&session, &id).replace(&closed_at, &at));
        lines.extend(copies.map(|line| line.replace("as in the steps", &format!("wafer <{number}>"))));
    }
    lines.push(json!({"kind": "end", "sha256": sha256(&lines.concat())}).to_string());
    fs::write(&dump, lines.join("\n")).unwrap();
    site.ok(&["restore", dump.to_str().unwrap()]);
    site.start_daemon();
    let before_mb = peak_mb(&site);
    println!("an archive: {} bytes", own[0].len());

    let search = |words: &str| ask(&site, json!({"history": {"search": words}}));
    let page = timed(&site, "first page", || search(""));
    assert_eq!((&page["more"], &page["tasks"][49]["intent"]), (&json!(true), &json!("wafer <9951>")));
    let found = timed(&site, "search", || search("<17>"));
    assert_eq!((&found["more"], found["tasks"].as_array().unwrap().len()), (&json!(false), 1));
    assert!(peak_mb(&site) < before_mb + MAX_GROWTH_MB, "{before_mb} to {} MB", peak_mb(&site));
}
