//! The rig as a host meets it, frame by frame, with the clock in the test's hands.

use serde_json::{Map, Value};

use super::*;
use crate::analysis::{Analysis, Class};
use crate::sim::host::{Host, assert_near};

impl Host {
    fn new() -> Self {
        Self::of(FurnaceRig::new)
    }

    /// With argon flowing and the contactor closed.
    fn running() -> Self {
        let mut host = Self::new();
        host.switch(CONTACTOR, true);
        host.switch(ARGON_VALVE, true);
        host.say(&GAS, "AS50\r");
        host
    }

    fn heat(&mut self, target_c: u16, c_per_min: u16) {
        self.write(&FURNACE, 6, 35, 10 * c_per_min);
        self.write(&FURNACE, 6, 2, 10 * target_c);
    }

    fn reach(&mut self, target_c: u16) {
        while (self.get("true.temperature") - f64::from(target_c)).abs() > 2.0 {
            assert!(self.now.as_secs() < 20_000, "never reached {target_c} °C");
            self.wait(2);
        }
    }

    fn grow(&mut self, target_c: u16, minutes: u64) {
        self.heat(target_c, 20);
        self.reach(target_c);
        self.wait(60 * minutes);
        self.heat(0, 0);
        self.wait(1000);
    }

    fn analyse(&mut self) -> Map<String, Value> {
        let reply = self.ask(&SPECTROMETER, "MEAS:SPEC?\n");
        let numbers: Vec<f64> = reply.trim_end().split(',').map(|number| number.parse().unwrap()).collect();
        let classes = (1..).zip([19.0, 21.6, 23.3, 24.2, 25.0]).map(|(value, spacing)| Class { value, spacing });
        let analysis = Analysis::PeakSpacing {
            near: [384.0, 406.0],
            within: 6.0,
            classes: classes.collect(),
            tolerance: 0.4,
            class_name: "layers".into(),
        };
        analysis.run(numbers.as_chunks().0).unwrap()
    }
}

#[test]
fn the_loop_settles_without_overshoot_with_or_without_a_ramp() {
    for (target_c, rate) in [(60, 0), (100, 40), (600, 25), (1000, 0), (1000, 20)] {
        let mut host = Host::running();
        host.heat(target_c, rate);
        host.reach(target_c);
        for _ in 0..300 {
            host.wait(1);
            assert_near(host.get("true.temperature"), target_c.into(), 2.0);
            assert_near(host.get("tube.temperature"), host.get("furnace.temperature"), 6.0);
        }
    }
}

#[test]
fn the_loop_follows_a_ramp_up_and_down() {
    let mut host = Host::running();
    host.heat(700, 24);
    host.wait(24 * 60);
    assert_near(host.get("true.temperature"), 598.0, 1.0);
    host.wait(600);
    host.heat(600, 5);
    host.wait(600);
    assert_near(host.get("true.temperature"), 650.0, 1.0);
}

#[test]
fn heat_needs_the_contactor_and_the_loop_does_not_wind_up_without_it() {
    let mut host = Host::new();
    host.heat(30, 0);
    host.wait(1800);
    assert_eq!(host.get("true.temperature"), 22.0);
    host.switch(CONTACTOR, true);
    for _ in 0..120 {
        host.wait(1);
        assert!(host.get("true.temperature") < 32.0);
    }
}

#[test]
fn a_stall_does_not_change_the_outcome() {
    let (mut steady, mut stalled) = (Host::running(), Host::running());
    for host in [&mut steady, &mut stalled] {
        host.heat(400, 20);
        host.write(&RELAYS, 5, 0x0200, 3000);
    }
    (0..600).for_each(|_| steady.wait(1));
    stalled.wait(600);
    assert_eq!(steady.bench.state(), stalled.bench.state());
    assert_eq!(stalled.get("heater.energised"), 0.0);
}

#[test]
fn a_lying_thermocouple_or_a_shorted_relay_runs_the_furnace_away() {
    for fault in ["thermocouple_slipped", "thermocouple_frozen", "heater_relay_shorted"] {
        let mut host = Host::running();
        host.heat(200, 20);
        host.wait(300);
        host.fault(fault);
        host.wait(600);
        assert!(host.get("tube.temperature") > 400.0, "{fault}");
        host.switch(CONTACTOR, false);
        assert_eq!(host.get("true.heater_power"), 0.0);
    }
}

#[test]
fn an_open_thermocouple_or_element_gives_no_heat() {
    for fault in ["thermocouple_open", "heater_open"] {
        let mut host = Host::running();
        host.heat(200, 0);
        host.fault(fault);
        assert_eq!(host.get("true.heater_power"), 0.0, "{fault}");
    }
}

#[test]
fn a_welded_contactor_and_a_stuck_valve_stay_on_once_on() {
    let mut host = Host::new();
    host.fault("contactor_welded");
    host.fault("hydrogen_valve_stuck");
    host.say(&GAS, "BS10\r");
    host.wait(10);
    assert_eq!([host.get("heater.energised"), host.get("true.hydrogen_flow")], [0.0, 0.0]);
    host.switch(CONTACTOR, true);
    host.switch(HYDROGEN_VALVE, true);
    host.fault("relays_power_blip");
    host.fault("hydrogen_setpoint_ignored");
    host.say(&GAS, "BS0\r");
    host.wait(10);
    assert_eq!([host.get("heater.contactor"), host.get("hydrogen_valve.open")], [0.0, 0.0]);
    assert_eq!([host.get("heater.energised"), host.get("true.hydrogen_flow")], [1.0, 10.0]);
    host.say(&GAS, "BHC\r");
    host.wait(10);
    assert_eq!(host.get("true.hydrogen_flow"), 0.0);
}

#[test]
fn only_real_gas_opens_the_alarm_contact() {
    let mut host = Host::new();
    host.bench.force("gas_detector.level", Some(80.0)).unwrap();
    host.bench.set_fault("gas_leak", true, Some(19.0)).unwrap();
    assert_eq!(host.get("gas_alarm.clear"), 1.0);
    host.fault("gas_leak");
    assert_eq!([host.get("gas_alarm.clear"), host.get("cabinet_detector.level")], [0.0, 50.0]);
    assert!(host.bench.set_fault("gas_leak", true, Some(101.0)).is_err());
    assert!(host.bench.force("gas_alarm.clear", Some(2.0)).is_err());
}

#[test]
fn the_tube_pumps_down_refills_and_vents_unless_it_is_blocked() {
    let mut host = Host::new();
    host.switch(PUMP, true);
    host.wait(400);
    assert_near(host.get("gauge.pressure"), 0.005, 0.001);
    host.switch(PUMP, false);
    host.switch(ARGON_VALVE, true);
    host.say(&GAS, "AS500\r");
    host.wait(300);
    assert_near(host.get("gauge.pressure"), 1020.0, 3.0);
    host.fault("overpressure");
    host.wait(60);
    assert!(host.get("gauge.pressure") > 1250.0);
}

#[test]
fn a_dropped_reply_hides_a_write_that_an_unplugged_cable_prevents() {
    for (fault, setpoint) in [("drop_replies.gas", 5.0), ("unplug.gas", 0.0)] {
        let mut host = Host::new();
        host.fault(fault);
        assert_eq!(host.say(&GAS, "AS5\r"), None);
        assert_eq!(host.get("argon.setpoint"), setpoint);
    }
}

#[test]
fn damage_to_a_text_frame_is_always_noticeable() {
    let mut host = Host::new();
    host.bench.set_fault("lose_frames.gas", true, Some(0.5)).unwrap();
    let replies: Vec<_> = (0..400).filter_map(|_| host.say(&GAS, "AS25\r")).collect();
    let good = replies.iter().filter(|reply| reply.is_ascii() && *reply != b"?\r");
    assert_near(good.inspect(|reply| assert!(reply.ends_with(b"+025.00     Ar\r"))).count() as f64, 100.0, 30.0);
    assert!(host.bench.take_log().iter().all(|entry| entry.to_json()["value"] == 25));
}

#[test]
fn the_good_recipe_gives_a_monolayer_with_a_margin() {
    for (target_c, minutes) in [(700, 8), (725, 10), (750, 15)] {
        let mut host = Host::running();
        host.grow(target_c, minutes);
        assert_near(host.get("true.layers"), 1.0, 0.06);
        for _ in 0..5 {
            let result = host.analyse();
            assert_eq!(result["layers"], 1);
            assert!(result["confidence"].as_f64().unwrap() >= 0.97, "{result:?}");
        }
    }
}

#[test]
fn poor_recipes_give_other_answers() {
    for (target_c, minutes, has_argon, layers) in [(850, 40, true, 5), (500, 10, true, 0), (725, 10, false, 0)] {
        let mut host = Host::running();
        host.switch(ARGON_VALVE, has_argon);
        host.grow(target_c, minutes);
        assert_eq!(host.analyse()["layers"], layers);
    }
}

#[test]
fn a_patchy_second_layer_lowers_the_confidence() {
    let mut host = Host::running();
    host.grow(800, 15);
    assert_near(host.get("true.layers"), 1.4, 0.1);
    assert!(host.analyse()["confidence"].as_f64().unwrap() < 0.8);
}

#[test]
fn a_measured_film_is_replaced_when_the_furnace_next_heats_from_cold() {
    let mut host = Host::running();
    host.grow(725, 10);
    host.wait(1800);
    for (is_measured, layers) in [(false, 1.0), (true, 0.0)] {
        if is_measured {
            host.say(&SPECTROMETER, "MEAS:SPEC?\n");
        }
        host.heat(240, 20);
        host.wait(30);
        assert_near(host.get("true.layers"), layers, 0.05);
    }
}
