use std::time::Duration;

use super::*;
use crate::sim::bench::Bench;
use crate::sim::device::modbus::with_crc;
use crate::sim::host::{Host, assert_near};

const OVEN: &str = r#"
[variables]
"oven.setpoint" = { start = "0 °C", min = "0 °C", max = "300 °C" }
"oven.running" = { start = "off" }
"heater.contactor" = { start = "off" }
"valve.open" = { start = "off", watchdog = "2 s" }
power = { unit = "W", equals = "heater.contactor * (fault.shorted == 1 ? 500 : oven.setpoint)" }
temperature = { start = "20 °C", follows = "20 + power", lag = "100 s" }
energy = { start = "0 Wh", rate = "1 * power", per = "h" }
"oven.temperature" = { equals = "temperature", noise = "0.5 K" }
"probe.temperature" = { unit = "K", equals = "temperature" }
"oven.hot" = { equals = "temperature > 100 + fault.drift" }

[faults]
shorted = {}
drift = { default = 5, max = 50 }
blip = { resets = ["heater.contactor"] }

[lines.oven]
request_end = "\r"
reply_end = "\r\n"
otherwise = "ERR"
commands = [
    { on = "T?", if = "fault.drift > 40", reply = "BROKEN" },
    { on = "T?", reply = "T={oven.temperature:.1}" },
    { on = "SP {oven.setpoint} C", reply = "{oven.setpoint:+07.2} {oven.setpoint:.2E} {oven.setpoint:5} {{}}" },
    { on = "RUN {oven.running:OFF|ON}" },
    { on = "RUN?", reply = "{oven.running:no|yes}" },
    { on = "WD {value}", feeds = ["oven.running"], reply = "WD {value}" },
]

[lines.io]
units.1 = [
    { coil = 0, variable = "heater.contactor", writable = true },
    { coil = 1, variable = "valve.open", writable = true },
    { coil = 0x200, type = "u16", scale = 0.1, pulses = "heater.contactor" },
    { discrete = 0, variable = "oven.hot" },
]
units.2 = [
    { input = 0, variable = "probe.temperature", type = "f32", order = "cdab" },
    { input = 2, value = -2, type = "i16" },
    { holding = 7, variable = "oven.setpoint", scale = 0.1, writable = true },
    { holding = 8, value = 0, writable = true },
]
"#;

fn load(text: &str, seed: u64) -> Result<Described, Error> {
    let mut files = Files::from_texts("lab".as_ref(), [("own.toml".into(), text.into())].into());
    Described::load(&mut files, &["own.toml".into()], None, Rng::with_seed(seed))
}

fn oven_at(speed: f64, seed: u64) -> Host {
    let rig = Box::new(load(OVEN, seed).unwrap());
    Host { cables: rig.cables(), bench: Bench::new(rig, speed, Rng::with_seed(1)), now: Duration::ZERO }
}

fn say(host: &mut Host, request: &str) -> String {
    String::from_utf8(host.say(&host.cables[0], request).unwrap_or_default()).unwrap()
}

/// Both frames are in hexadecimal, without their CRC.
fn modbus(host: &mut Host, request: &str) -> String {
    let request = with_crc(hex::decode(request.replace(' ', "")).unwrap());
    let reply = host.bench.exchange(&host.cables[1], request);
    reply.map_or(String::new(), |reply| hex::encode(&reply.bytes[..reply.bytes.len() - 2]))
}

fn log(host: &mut Host) -> Vec<String> {
    let line = |entry: &crate::sim::panel::Entry| {
        let line = entry.to_json();
        let cause = line.as_object().unwrap().keys().nth(3).cloned().unwrap_or_default();
        format!("{} {} {cause}", line["channel"].as_str().unwrap(), line["value"]).trim().into()
    };
    host.bench.take_log().iter().map(line).collect()
}

#[test]
fn text_commands_set_report_and_refuse() {
    let host = &mut oven_at(1.0, 1);
    for (request, reply) in [
        ("SP 1.5e2 C\r", "+150.00 +1.50E+02   150 {}\r\n"),
        ("SP 301 C\r", "ERR\r\n"),
        ("SP 20 K\r", "ERR\r\n"),
        ("RUN?\r\n", "ERR\r\n"),
        ("RUN ON\r", ""),
        ("RUN?\r", "yes\r\n"),
    ] {
        assert_eq!(say(host, request), reply, "{request}");
    }
    host.bench.force("oven.temperature", Some(-4.0)).unwrap();
    assert_eq!(say(host, "T?\r"), "T=-4.0\r\n");
    host.bench.set_fault("drift", true, Some(45.0)).unwrap();
    assert_eq!(say(host, "T?\r"), "BROKEN\r\n");
    assert_eq!(
        log(host),
        ["oven.setpoint 150", "oven.setpoint 301 refused", "oven.running 1", "oven.temperature -4 forced"]
    );
}

#[test]
fn units_share_a_line_and_a_write_is_applied_whole_or_not_at_all() {
    let host = &mut oven_at(1.0, 1);
    for (request, reply) in [
        ("02 04 0000 0003", "02040693334392fffe"),
        ("02 04 0001 0001", "0204024392"),
        ("02 04 0002 0002", "028402"),
        ("01 04 0000 0001", "018402"),
        ("03 04 0000 0001", ""),
        ("02 06 0007 0bb9", "028603"),
        ("02 10 0007 0003 06 0064 0000 0000", "029002"),
        ("02 10 0007 0002 04 03e9 0005", "021000070002"),
        ("02 03 0007 0002", "02030403e90000"),
        ("01 05 0000 1234", "018503"),
        ("01 0f 0000 0002 01 01", "010f00000002"),
        ("01 01 0000 0002", "01010101"),
    ] {
        assert_eq!(modbus(host, request), reply, "{request}");
    }
    assert_eq!(log(host), ["oven.setpoint 300.1 refused", "oven.setpoint 100.1", "heater.contactor 1", "valve.open 0"]);
}

#[test]
fn a_heater_warms_a_sensor_on_another_line_at_any_speed() {
    for speed in [1, 100] {
        let host = &mut oven_at(speed as f64, 1);
        say(host, "SP 200 C\r");
        modbus(host, "01 05 0000 ff00");
        host.wait(100 / speed);
        assert_near(host.get("probe.temperature"), 293.15 + 200.0 * (1.0 - (-1f64).exp()), 0.5);
        assert_near(host.get("true.energy"), 200.0 / 36.0, 0.05);
        assert_eq!(modbus(host, "01 02 0000 0001"), "01020101");
        host.fault("shorted");
        assert_eq!(host.get("true.power"), 500.0);
        host.fault("blip");
        assert_eq!(host.get("true.power"), 0.0);
    }
}

#[test]
fn timers_keep_real_time_and_drop_what_is_not_fed() {
    let host = &mut oven_at(100.0, 1);
    for _ in 0..2 {
        modbus(host, "01 05 0200 001e");
        modbus(host, "01 05 0001 ff00");
        assert_eq!(say(host, "WD 4\r"), "WD 4\r\n");
        say(host, "RUN ON\r");
        host.wait(1);
    }
    let fed = ["heater.contactor 1 keep_alive", "valve.open 1 keep_alive", "oven.running 1"];
    assert_eq!(log(host), [["heater.contactor 1", "valve.open 1", "oven.running 1"], fed].concat());
    for dropped in ["valve.open", "heater.contactor", "oven.running"] {
        host.wait(1);
        assert_eq!(log(host), [format!("{dropped} 0 watchdog")]);
    }
    modbus(host, "01 05 0200 001e");
    modbus(host, "01 05 0000 ff00");
    host.wait(5);
    assert_eq!(host.get("heater.contactor"), 1.0, "a plain write ends the pulse");
}

#[test]
fn noise_follows_the_seed_and_stays_out_of_the_state() {
    let readings = |seed| {
        let host = &mut oven_at(1.0, seed);
        let readings: Vec<_> = (0..8).map(|_| say(host, "T?\r")).collect();
        assert_eq!(host.get("oven.temperature"), 20.0);
        readings
    };
    assert!(readings(1) == readings(1) && readings(1) != readings(2));
}

#[test]
fn a_slip_is_refused_at_its_line_with_a_remedy() {
    for (from, to, remedy) in [
        ("20 + power", "20 + powr", "did you mean `power`"),
        ("lag = \"100 s\"", "lag = \"0 s\"", "a `lag` above zero"),
        ("1 * power", "power", "`power` isn't a quantity in Wh/h"),
        ("lag =", "lagg =", "did you mean `lag`"),
        ("fault.shorted == 1 ?", "fault.shorted ?", "test it with `== 1`"),
        ("500 : oven.setpoint", "500 : probe.temperature", "move it above"),
        ("max = \"300 °C\"", "max = \"300 V\"", "unit of temperature"),
        ("max = \"300 °C\"", "max = \"-1 °C\"", "in that order"),
        ("{ equals = \"temperature\",", "{ equals = \"1 / oven.running\",", "finite"),
        ("SP {oven.setpoint}", "SP {oven.temperature}", "can't be set"),
        (":.1}", ":.1f}", "isn't a format"),
        ("WD {value}\", feeds", "WD\", feeds", "has no `{value}`"),
        ("BROKEN", "BROKEN€", "isn't one byte"),
        ("input = 2,", "input = 1,", "address is taken"),
        ("\"oven.hot\" }", "\"oven.hot\", writable = true }", "can be written"),
        ("pulses = \"heater.contactor\"", "pulses = \"oven.setpoint\"", "only a switch"),
        ("units.2", "units.256", "from 1 to 255"),
        ("[lines.io]", "[lines.\"../io\"]", "can't be a name"),
        ("default = 5", "default = 55", "from 0 to that"),
    ] {
        let fault = load(&OVEN.replacen(from, to, 1), 1).err().unwrap_or_else(|| panic!("{to} was accepted"));
        let line = OVEN.lines().position(|line| line.contains(from)).map(|index| index + 1);
        assert!(fault.message.contains(remedy) && fault.line == line, "{to}: {fault}");
    }
}
