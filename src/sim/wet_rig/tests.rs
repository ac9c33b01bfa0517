//! The rig as a host meets it, frame by frame, with the clock in the test's hands.

use super::*;
use crate::sim::host::{Host, assert_near};

fn bench() -> Host {
    Host::of(WetRig::new)
}

fn heating_to(target_c: u16) -> Host {
    let mut host = bench();
    host.switch(CONTACTOR, true);
    host.say(&PLATE, &format!("OUT_SP_1 {target_c}\r\n"));
    host.say(&PLATE, "START_1\r\n");
    host
}

/// Two millilitres, over a minute.
fn dosing() -> Host {
    let mut host = bench();
    for request in ["0\r", "0RAT 2 MM\r", "0VOL 2\r", "0RUN\r"] {
        host.say(&PUMP, request);
    }
    host
}

#[test]
fn the_bath_heats_twice_as_fast_as_it_cools_and_holds_its_setpoint() {
    let mut host = bench();
    host.say(&BATH, "OUT_MODE_05 1\r");
    host.wait(1);
    for (setpoint_c, after_five_minutes_c) in [(50.0, 37.0), (30.0, 42.5)] {
        host.say(&BATH, &format!("OUT_SP_00 {setpoint_c}\r"));
        host.wait(300);
        assert_near(host.get("bath.temperature"), after_five_minutes_c, 0.1);
        host.wait(700);
        assert_near(host.ask(&BATH, "IN_PV_00\r").trim().parse().unwrap(), setpoint_c, 0.05);
    }
}

#[test]
fn the_plate_settles_at_a_limited_rate_without_overshoot() {
    for target_c in [30, 80, 310] {
        let mut host = heating_to(target_c);
        for _ in 0..90 {
            let before_c = host.get("true.plate_temperature");
            host.wait(10);
            let after_c = host.get("true.plate_temperature");
            assert!(
                6.0 * (after_c - before_c) < 26.0 && after_c < f64::from(target_c) + 1.0,
                "{before_c} to {after_c}"
            );
        }
        assert_near(host.get("plate.temperature"), target_c.into(), 0.5);
        assert_near(host.get("surface.temperature"), target_c.into(), 0.5);
    }
}

#[test]
fn the_plate_cools_freely_without_the_contactor() {
    let mut host = heating_to(122);
    host.wait(600);
    host.switch(CONTACTOR, false);
    host.wait(480);
    assert_near(host.get("plate.temperature"), 58.8, 0.5);
    assert_eq!([host.get("plate.heating"), host.get("heater.energised")], [1.0, 0.0]);
}

#[test]
fn only_the_contactor_stops_a_plate_with_a_shorted_relay() {
    let mut host = heating_to(60);
    host.fault("plate_relay_shorted");
    host.say(&PLATE, "STOP_1\r\n");
    host.wait(900);
    assert!(host.get("surface.temperature") > 350.0);
    host.switch(CONTACTOR, false);
    assert_eq!(host.get("true.heater_power"), 0.0);
}

#[test]
fn a_start_can_clear_the_setpoint() {
    let mut host = heating_to(60);
    host.fault("plate_start_clears_setpoint");
    host.say(&PLATE, "START_1\r\n");
    assert_eq!(host.ask(&PLATE, "IN_SP_1\r\n"), "0.0 1\r\n");
}

#[test]
fn a_starved_watchdog_stops_the_heat_and_the_stirrer() {
    let mut host = heating_to(200);
    for request in ["OUT_SP_4 300\r\n", "START_4\r\n", "OUT_WD1@20\r\n"] {
        host.say(&PLATE, request);
    }
    host.wait(19);
    assert_near(host.get("stirrer.speed"), 300.0, 1.0);
    host.wait(60);
    assert_eq!([host.get("true.heater_power"), host.get("stirrer.speed")], [0.0, 0.0]);
}

#[test]
fn a_dose_reaches_the_balance_which_then_settles() {
    let mut host = dosing();
    host.say(&BALANCE, "TI\r\n");
    host.wait(30);
    assert!(host.ask(&BALANCE, "SI\r\n").starts_with("S D      0.98"));
    host.wait(35);
    assert_near(host.get("true.dispensed"), 2.0, 1e-9);
    assert!(host.ask(&BALANCE, "SI\r\n").starts_with("S S      1.99"));
    assert_near(host.get("balance.mass"), 1.996, 1e-4);
}

#[test]
fn pump_faults_cut_a_dose_short_or_overrun_it() {
    for (fault, status, dispensed_ml) in
        [("pump_stall", "A?S", 1.0), ("pump_power_blip", "A?R", 1.0), ("pump_runs_on", "I", 4.0)]
    {
        let mut host = dosing();
        host.wait(30);
        host.fault(fault);
        host.wait(90);
        assert_eq!(host.ask(&PUMP, "0\r"), format!("\x0200{status}\x03"));
        assert_near(host.get("true.dispensed"), dispensed_ml, 0.01);
    }
}

#[test]
fn a_fault_drops_its_signal() {
    for (fault, channel) in
        [("spill", "tray.dry"), ("estop_pressed", "estop.released"), ("bath_low_level", "bath.running")]
    {
        let mut host = bench();
        host.say(&BATH, "OUT_MODE_05 1\r");
        assert_eq!(host.get(channel), 1.0);
        host.fault(fault);
        assert_eq!(host.get(channel), 0.0);
    }
}
