//! Faults of a real RabbitMQ and the way to it. The bench must never notice, and the caller must get its whole stream.

mod access;
mod outages;
mod proxy;
mod queues;

use crate::lab::broker::Vhost;
use crate::lab::*;

const CONFIG: &str = "labharness.toml";

/// A site with its simulators running, for the callers `alpha` and `beta`.
fn site_for(url: &str) -> Site {
    let callers = ["--caller", "alpha=alpha", "--caller", "beta=beta"];
    let mut site = Site::simulated(120, &[&["--broker", url, "--callee", "box"][..], &callers].concat());
    site.start_simulators();
    site
}

fn add_to_broker_table(site: &Site, lines: &str) {
    site.edit(CONFIG, "[broker]", &format!("[broker]\n{lines}"));
}

fn use_tls(site: &Site, vhost: &Vhost) {
    let (port, tls_port) = (vhost.port(), vhost.tls_port());
    site.edit(CONFIG, &format!("amqp://box@127.0.0.1:{port}"), &format!("amqps://box@127.0.0.1:{tls_port}"));
    add_to_broker_table(site, &format!("ca_file = {:?}", vhost.authority()));
}

/// Waits for a status of the link that `is_wanted`, and gives it.
#[track_caller]
fn until_link(site: &Site, is_wanted: impl Fn(&str) -> bool) -> String {
    let mut last = String::new();
    until("the link's status", || {
        let status = site.json(&["status"])["broker"].as_str().unwrap().to_owned();
        if status != last {
            println!("The link: {status}");
        }
        last.clone_from(&status);
        is_wanted(&status).then_some(status)
    })
}

#[track_caller]
fn until_connected(site: &Site) {
    until_link(site, |status| status == "connected");
}

#[track_caller]
fn until_down(site: &Site, cause: &str) {
    until_link(site, |status| status.starts_with("down: ") && status.contains(cause));
}

/// Makes the daemon send events, and changes no output.
fn stir_up_events(site: &Site, session: &str) {
    site.ok(&["pause", session]);
    site.ok(&["resume", session]);
}

/// Aborts a task that has held the furnace hot, and checks its stream and that the heat stayed on until now.
#[track_caller]
fn finish_undisturbed(lab: &Lab, session: &str) {
    assert_eq!(lab.site.written("heater.contactor"), [0.0, 1.0]);
    lab.caller.abort(session);
    lab.caller.result(session, "ABORTED");
    assert_eq!(lab.site.written("heater.contactor"), [0.0, 1.0, 0.0]);
    assert!(lab.site.latched().is_empty());
}

/// Imports the site's definitions.
fn import_definitions(site: &Site, vhost: &Vhost, options: &[&str]) {
    let file = site.path("definitions.json");
    std::fs::write(&file, site.ok(&[&["broker", "definitions"], options].concat())).unwrap();
    vhost.control(&["import_definitions", file.to_str().unwrap()]);
}
