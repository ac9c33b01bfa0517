//! Adding an instrument, and the commands that help with it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::lab::*;

/// The chiller of `docs/drivers.md`, on a loopback port. It gives every line that it has been sent.
fn chiller() -> (u16, Arc<Mutex<Vec<String>>>) {
    let (listener, heard) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (port, log) = (listener.local_addr().unwrap().port(), heard.clone());
    std::thread::spawn(move || {
        let (mut temperature, mut setpoint) = (21.5_f64, 20.0_f64);
        for stream in listener.incoming().flatten() {
            for line in BufReader::new(&stream).lines().map_while(Result::ok) {
                let reply = match (line.as_str(), line.strip_prefix("SET ").and_then(|value| value.parse().ok())) {
                    ("TEMP?", _) => format!("T={temperature:.1} C"),
                    ("SET?", _) => format!("SP={setpoint:.1}"),
                    (_, Some(value)) => {
                        setpoint = value;
                        "OK".into()
                    }
                    _ => "ERR".into(),
                };
                temperature = (temperature + setpoint) / 2.0;
                log.lock().unwrap().push(line);
                let _ = (&stream).write_all(format!("{reply}\r\n").as_bytes());
            }
        }
    });
    (port, heard)
}

/// Does what the manual's walk-through says: writes each file that it shows, and runs each command.
#[test]
fn the_manuals_walk_through_ends_in_a_completed_task() {
    let manual = include_str!("../docs/drivers.md")
        .split("\n## ")
        .find(|section| section.starts_with("Adding an instrument"))
        .unwrap();
    let (mut site, (port, heard)) = (Site::empty(), chiller());
    let (pieces, mut printed): (Vec<_>, _) = (manual.split("```").collect(), String::new());
    for pair in pieces.chunks_exact(2) {
        let (language, block) = pair[1].split_once('\n').unwrap();
        if language != "sh" {
            let name = pair[0].rsplit('`').nth(1).unwrap().strip_prefix("lab/").unwrap();
            std::fs::write(site.path(name), block.replace("192.168.1.20:5000", &format!("127.0.0.1:{port}"))).unwrap();
            continue;
        }
        for line in block.lines().map(|line| line.strip_prefix("labharness --site lab ").unwrap()) {
            let line = line.replace("lab/", site.path("").to_str().unwrap());
            let words: Vec<_> = line
                .split('"')
                .enumerate()
                .flat_map(|(index, part)| if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() })
                .collect();
            if words == ["run", "&"] {
                site.start_daemon();
            } else {
                printed = site.ok(&words);
            }
        }
    }
    let outputs: Value = serde_json::from_str(&printed).unwrap();
    assert!((outputs["temperature"].as_f64().unwrap() - 12.0).abs() <= 0.5, "{outputs}");
    let mut settings: Vec<_> = heard.lock().unwrap().iter().filter(|line| line.starts_with("SET ")).cloned().collect();
    settings.dedup();
    assert_eq!(settings, ["SET 20.0", "SET 15.0", "SET 20.0", "SET 12.0", "SET 20.0"]);
    assert_eq!(site.read("instruments/acme-chiller.toml").matches("[[examples]]").count(), 2);
    assert!(site.ok(&["read", "chiller.setpoint"]).contains("20 °C"), "the daemon answers reads");
}

#[test]
fn every_shipped_driver_passes_its_examples_and_the_published_schema() {
    let site = Site::of("blank", &[]);
    let schema = site.json(&["driver", "schema"]);
    assert_eq!(
        schema,
        serde_json::from_str::<Value>(&site.read("instruments/driver.schema.json")).unwrap(),
        "run `labharness driver schema`"
    );
    for protocol in ["text", "modbus", "mqtt"] {
        site.ok(&[
            "driver",
            "new",
            site.path(&format!("instruments/new-{protocol}.toml")).to_str().unwrap(),
            "--protocol",
            protocol,
        ]);
    }
    let files = std::fs::read_dir(site.path("instruments")).unwrap().map(|entry| entry.unwrap().path());
    let drivers: Vec<_> = files.filter(|path| path.extension().unwrap() == "toml").collect();
    assert!(drivers.len() >= 15 + 3);
    for path in drivers {
        site.ok(&["driver", "test", path.to_str().unwrap()]);
        let mut driver: Value = toml::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap();
        assert!(jsonschema::is_valid(&schema, &driver), "{path:?}");
        driver["chanels"] = json!({});
        assert!(!jsonschema::is_valid(&schema, &driver));
    }
}

#[test]
fn an_ambiguous_register_is_refused_and_hexadecimal_is_not() {
    let site = Site::of("blank", &[]);
    let file = site.path("new.toml").to_str().unwrap().to_owned();
    site.ok(&["driver", "new", &file, "--protocol", "modbus"]);
    site.edit("new.toml", "holding = 1,", "holding = 40002,");
    assert!(
        site.fails(&["driver", "test", &file])
            .contains("new.toml:12: 40002 is ambiguous: manuals that count from 40001 mean address 1")
    );
    site.edit("new.toml", "holding = 40002,", "holding = \"0x0001\",");
    site.edit("new.toml", "unit = \"°C\"", "unit = \"degC\"");
    site.ok(&["driver", "test", &file]);
}

#[test]
fn probe_names_what_is_on_a_port_and_changes_nothing() {
    for (rig, line, model) in [
        ("cvd-furnace", "furnace", "Modbus RTU"),
        ("wet-bench", "balance", "mettler-toledo-sics"),
        ("iv-bench", "supply", "rigol-dp832"),
    ] {
        let mut site = Site::of(rig, &["--simulated"]);
        site.start_simulators();
        let found = site.json(&["probe", site.path("sim/ports").join(line).to_str().unwrap()]);
        assert!(
            found.as_array().unwrap().len() == 1 && found[0]["answers_as"].as_str().unwrap().contains(model),
            "{found}"
        );
        assert!(site.log().is_empty() && site.json(&["ports"]).is_array());
    }
}

#[test]
fn a_write_by_hand_passes_the_guard_is_traced_and_audited_and_is_undone() {
    let mut site = Site::simulated(1, &[]);
    site.start_simulators();
    assert!(site.ok(&["watch", "furnace.temperature", "--every", "1 h", "--timeout", "1 s"]).contains("°C"));
    let trace = site.command(&["read", "furnace.temperature", "--trace"]).output().unwrap().stderr;
    assert!(
        String::from_utf8(trace)
            .unwrap()
            .contains("furnace > 01 03 80 02 00 02 4C 0B  (unit 1: read 2 from holding 32770)")
    );
    assert!(site.log().is_empty());

    assert!(site.fails(&["write", "furnace.setpoint", "1200 °C"]).contains("its limits are"));
    assert!(site.fails(&["write", "relays.relay_8", "on"]).contains("isn't an output"));
    assert!(site.fails(&["write", "hydrogen_valve.open", "on", "--for", "0 s"]).contains("hydrogen is held off"));
    let trace =
        site.command(&["write", "argon.setpoint", "0.05 slm", "--for", "0 s", "--trace"]).output().unwrap().stderr;
    assert!(String::from_utf8(trace).unwrap().contains("argon > AS50.00\\r"));
    assert_eq!(
        (site.written("argon.setpoint"), site.written("hydrogen_valve.open")),
        (vec![0.0, 50.0, 0.0], vec![0.0])
    );
    assert!(site.ok(&["audit", "show"]).contains(r#"{"channel":"argon.setpoint","value":50.0,"by_hand":true}"#));
}

#[test]
fn a_wrongly_set_up_instrument_is_not_believed_but_is_still_made_safe() {
    let mut site = Site::simulated(1, &[]);
    site.edit("instruments/eurotherm-3200.toml", "{ holding = 531 }, equals = 0", "{ holding = 531 }, equals = 2");
    site.start_simulators();
    assert!(site.fails(&["read", "furnace.temperature"]).contains("ramp unit"));
    assert!(site.fails(&["safe-state"]).contains("may not be safe"));
    assert_eq!(site.written("furnace.setpoint"), [0.0]);
}

#[test]
fn no_hazard_may_depend_on_mqtt_alone() {
    let site = Site::init(&[]);
    site.edit("rig.toml", "[instruments]", "plugs = { mqtt = \"127.0.0.1:1883\" }\n[instruments]\nplug = { driver = \"instruments/tasmota-relay.toml\", bus = \"plugs\", address = \"pump\" }");
    site.edit("rig.toml", "relays.relay_4", "plug.power");
    assert!(site.fails(&["check"]).contains("lacks a `cutoff` that doesn't depend on MQTT"));
}
