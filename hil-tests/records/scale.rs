//! A 72-hour task, and 10,000 closed ones.

use super::*;

/// Well under the size of the file, or of the store.
const MAX_GROWTH_MB: f64 = 16.0;

#[track_caller]
fn assert_hardly_grown(site: &Site, before_mb: f64) {
    let after_mb = peak_mb(site.daemon_id());
    assert!(after_mb < before_mb + MAX_GROWTH_MB, "{before_mb} to {after_mb} MB");
}

fn serve_days_of_samples(class: &str) {
    let mut site = running("cvd-furnace", |_| ());
    let lines = site.days_of_samples(&run(&site, &steps(&[("wait", "duration", 240.0)])));
    let mut task = steps(&[LONG_HOLD]);
    task["constraints"] = json!({"data_classification": class});
    let task = start(&site, &task);
    let session = task.1.as_str();
    until("a plotted sample", || plot(&site, session)["time"].get(0).cloned());
    site.replace_samples(session, &lines);
    let before_mb = peak_mb(site.daemon_id());

    site.ok(&["cancel", session]);
    until_closed(&site, session);
    let plot = plot(&site, session);
    let tube = plot["channels"]["tube.temperature"].as_array().unwrap();
    assert!((1000..=2000).contains(&tube.len()) && tube.contains(&json!(999.0)));
    assert_report(&site, session, "days", &["thinned", "(h)"]);
    let csv = site.ok(&["artifact", session, "samples.csv"]);
    assert!(csv.starts_with(&lines.concat()) && csv.len() as f64 > 1.5e6 * MAX_GROWTH_MB);
    assert_eq!(record(&site, session)["artifacts"][0]["checksum"], format!("sha256:{}", sha256(&csv)));
    assert_hardly_grown(&site, before_mb);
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
    site.multiply_closed_task(&run(&site, &steps(&[READ])), 10_000);
    let before_mb = peak_mb(site.daemon_id());

    let search = |words: &str| ask(&site, json!({"history": {"search": words}}));
    let page = search("");
    assert_eq!((&page["more"], &page["tasks"][49]["intent"]), (&json!(true), &json!("wafer <9951>")));
    let found = search("<17>");
    assert_eq!((&found["more"], found["tasks"].as_array().unwrap().len()), (&json!(false), 1));
    assert_hardly_grown(&site, before_mb);
}
