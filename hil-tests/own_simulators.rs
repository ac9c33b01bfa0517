//! Instruments that a site describes in TOML.

use crate::lab::*;

#[test]
fn a_described_instrument_runs_a_task_and_can_be_meddled_with() {
    let mut site = Site::of("chiller", &["--simulated", "--speed", "120"]);
    site.ok(&["check"]);
    site.start_simulators();
    site.start_daemon();
    let request = site.path("requests/chill.json");
    let result = site.json(&["try", request.to_str().unwrap()]);
    assert!((result["outputs"]["temperature"].as_f64().unwrap() - 12.0).abs() < 0.6, "{result}");
    assert_eq!(site.written("chiller.setpoint"), [20.0, 12.0, 20.0]);

    site.ok(&["sim", "fault", "compressor_stopped"]);
    site.until_true("chiller.temperature", |temperature| temperature > 29.0);
    site.ok(&["sim", "set", "chiller.temperature", "-3.5"]);
    assert_eq!(site.json(&["read", "chiller.temperature"])["value"], -3.5);
    assert!(site.log().iter().any(|line| line["forced"] == true && line["value"] == -3.5));
    site.ok(&["sim", "fault", "unplug.chiller"]);
    site.fails(&["read", "chiller.setpoint"]);
}

#[test]
fn check_finds_a_description_that_is_faulty_or_does_not_fit_the_rig() {
    for (from, to, complaint) in [
        ("{chiller.setpoint:.1}", "{chiller.setpont:.1}", "simulators.toml:16: there is no variable `chiller.setpont`"),
        ("[lines.chiller]", "[lines.chiler]", "rig.toml:4: there is no simulated line `chiller`"),
        ("baud = 115200", "baud = 9600", "rig.toml:4: this bus runs at 115200 baud, and its simulated line at 9600"),
    ] {
        let site = Site::of("chiller", &["--simulated"]);
        site.edit("simulators.toml", from, to);
        assert!(site.fails(&["check"]).contains(complaint), "{}", site.fails(&["check"]));
    }
}

#[test]
fn a_described_instrument_joins_an_example_rig() {
    let (chiller, mut site) = (Site::of("chiller", &["--simulated"]), Site::of("iv-bench", &["--simulated"]));
    for name in ["simulators.toml", "instruments/example-chiller.toml"] {
        std::fs::copy(chiller.path(name), site.path(name)).unwrap();
    }
    site.edit("labharness.toml", "[files]", "[files]\nsimulators = ['simulators.toml']");
    let added = "chiller = { port = 'sim/ports/chiller' }\n[instruments]\n\
                 chiller = { driver = 'instruments/example-chiller.toml', bus = 'chiller' }";
    site.edit("rig.toml", "[instruments]", added);
    site.ok(&["check"]);
    site.start_simulators();
    assert_eq!(site.json(&["read", "chiller.setpoint"])["value"], 20.0);
    assert_eq!(site.json(&["read", "lid.closed"])["value"], 1.0);
}
