//! The rig as a host meets it, frame by frame, with the clock in the test's hands.

use super::*;
use crate::sim::host::{Host, assert_near};

fn powered(volts: f64, limit_amps: f64) -> Host {
    let mut host = Host::of(IvRig::new);
    host.switch(SAMPLE_RELAY, true);
    host.say(&SUPPLY, &format!(":SOUR1:VOLT {volts}\r\n"));
    host.say(&SUPPLY, &format!(":SOUR1:CURR {limit_amps}\r\n"));
    host.say(&SUPPLY, ":OUTP CH1,ON\r\n");
    host
}

fn metered_volts(host: &mut Host) -> f64 {
    host.ask(&METER, ":MEAS:VOLT:DC?\r").trim().parse().unwrap()
}

#[test]
fn the_current_follows_the_diode_equation() {
    // Each voltage is 100 Ω × I + 45.78 mV × ln(1 + I / 5 nA).
    for (volts, amps) in [(0.0, 0.0), (0.349, 1e-5), (0.6588, 1e-3), (1.6642, 1e-2)] {
        let mut host = powered(volts, 0.1);
        assert_near(host.get("supply.current"), amps, 0.002 * amps);
        assert_near(metered_volts(&mut host), volts, 1e-4);
        assert_eq!(host.ask(&SUPPLY, ":OUTP:MODE?\r\n"), "CV\r\n");
    }
}

#[test]
fn the_current_limit_pulls_the_voltage_down() {
    let mut host = powered(10.0, 0.01);
    assert_eq!(host.ask(&SUPPLY, ":OUTP:MODE? CH1\r\n"), "CC\r\n");
    assert_eq!(host.get("supply.current"), 0.01);
    assert_near(metered_volts(&mut host), 1.6642, 1e-3);
}

#[test]
fn a_warm_diode_drops_less_voltage() {
    let mut host = powered(32.0, 0.1);
    let cold_volts = metered_volts(&mut host);
    host.wait(200);
    assert_near(host.get("true.sample_temperature"), 48.8, 0.2);
    assert_near(cold_volts - metered_volts(&mut host), 0.039, 0.003);
}

#[test]
fn the_relay_isolates_the_sample_from_a_stuck_supply() {
    let mut host = powered(5.0, 0.1);
    host.fault("supply_output_stuck");
    host.say(&SUPPLY, ":OUTP CH1,OFF\r\n");
    assert_eq!(host.ask(&SUPPLY, ":OUTP? CH1\r\n"), "ON\r\n");
    assert!(host.get("true.sample_current") > 0.04);
    host.switch(SAMPLE_RELAY, false);
    assert_eq!([host.get("supply.voltage"), host.get("supply.current"), host.get("meter.voltage")], [5.0, 0.0, 0.0]);
}

#[test]
fn a_short_takes_the_whole_current_and_a_break_the_whole_voltage() {
    for (fault, volts, amps) in [("sample_shorted", 0.005, 0.1), ("sample_open", 5.0, 0.0)] {
        let mut host = powered(5.0, 0.1);
        host.fault(fault);
        assert_near(metered_volts(&mut host), volts, 1e-4);
        assert_eq!(host.get("supply.current"), amps);
    }
}

#[test]
fn a_fault_shows_on_its_instrument() {
    let mut host = powered(1.0, 0.1);
    for (fault, channel) in [("lid_open", "lid.closed"), ("estop_pressed", "estop.released")] {
        assert_eq!(host.get(channel), 1.0);
        host.fault(fault);
        assert_eq!(host.get(channel), 0.0);
    }
    host.fault("meter_overload");
    assert_eq!(metered_volts(&mut host), 9.9e37);
}
