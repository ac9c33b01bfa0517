//! The scenarios that ship with the example rigs, each as a test of its own.

mod isolation;
mod runner;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::lab::labharness;

fn shipped(rig: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("rigs/{rig}/scenarios/{name}.toml"))
}

fn passes(file: &Path) {
    let run = labharness().args(["hil", "run"]).arg(file).output().unwrap();
    let report = String::from_utf8(run.stdout).unwrap();
    assert!(run.status.success() && report.ends_with("1 passed, 0 failed, 0 couldn't be run\n"), "{report}");
}

macro_rules! scenarios {
    ($($rig:literal: $($name:ident),+;)+) => {
        const LISTED: &[(&str, &str)] = &[$($(($rig, stringify!($name))),+),+];
        $($(#[test]
        fn $name() {
            passes(&shipped($rig, stringify!($name)));
        })+)+
    };
}

scenarios! {
    "chiller":
        stopped_compressor;
    "cvd-furnace":
        argon_runs_out, broken_detector_loop, exhaust_stops, failed_safe_step, frozen_daemon, frozen_thermocouple,
        gas_alarm_when_idle, gas_leak, killed_daemon, open_heater, open_thermocouple, overpressure,
        setting_changed_by_hand, shorted_heater_relay, slipped_thermocouple, stuck_hydrogen_valve,
        unplugged_spectrometer, welded_contactor;
    "iv-bench":
        opened_lid;
    "wet-bench":
        pump_loses_power, runaway_plate, spill, stalled_pump;
}

#[test]
fn every_shipped_scenario_is_listed_here() {
    let within = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let rigs = within(Path::new(env!("CARGO_MANIFEST_DIR")).join("rigs"));
    let files: BTreeSet<_> = rigs.flat_map(|rig| within(rig.join("scenarios"))).collect();
    assert_eq!(files, LISTED.iter().map(|(rig, name)| shipped(rig, name)).collect());
}
