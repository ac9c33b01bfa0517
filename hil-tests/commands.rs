//! Commands that need no broker, and the files that staff write.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::lab::*;

#[test]
fn a_site_error_names_the_file_the_line_and_the_remedy() {
    for (file, from, to, remedy) in [
        ("labharness.toml", "max_risk", "max_rsik", "did you mean `max_risk`?"),
        ("labharness.toml", "# docs/site.md", "```toml\n# docs/site.md", "Markdown fence"),
        ("labharness.toml", "operators = []", "operators\u{a0}= []", "no-break space"),
        ("instruments/alicat-mc.toml", "resolution = 0.01", "resolution = \"0.01\"", "without quotes"),
        ("labharness.toml", "speed = 1.0", "speed = 500.0", "from 1 to 120"),
        ("labharness.toml", "\"data.key\"", "\"rig.toml\"", "64 hexadecimal digits"),
        ("rig.toml", "poll = \"250 ms\"", "poll = 250", "in quotes with its unit"),
        ("rig.toml", "\"relays.relay_2\"", "\"relays.relay_1\"", "no free terminal"),
        ("rig.toml", "\"sim/ports/gauge\"", "\"/dev/ttyUSB0\"", "remove [simulation]"),
        (
            PROFILE,
            "furnace.temperature above 1050 °C",
            "furnace.temperature above 1050 mbar",
            "use a unit of temperature",
        ),
        (PROFILE, "debounce = \"1 s\"", "debounce = \"1 h\"", "the most is 10 s"),
        (
            PROFILE,
            "\"flammable_gas\", cutoff",
            "\"toxic_gas\", cutoff",
            "hydrogen_valve.open) lacks an interlock with an upper limit",
        ),
        ("skills.toml", "to = \"rate\"", "to = \"rates\"", "did you mean `rate`?"),
        (
            "instruments/eurotherm-3200.toml",
            "[[examples]]\nread = \"temperature\"\nvalue = 25",
            "[[examples]]\nread = \"temperature\"\nvalue = 26",
            "isn't its `value`",
        ),
    ] {
        let site = Site::simulated(1, &[]);
        let line = 1 + site.read(file).split(from).next().unwrap().matches('\n').count();
        site.edit(file, from, to);
        for command in ["check", "run"] {
            let error = site.fails(&[command]);
            assert!(
                error.contains(&format!("{file}:{line}: ")) && error.contains(remedy),
                "{to}, line {line}: {error}"
            );
        }
    }
}

#[test]
fn files_as_windows_saves_them_are_the_same_site() {
    let site = Site::simulated(1, &[]);
    let report = site.ok(&["safety", "report"]);
    let windows = |name: &str| site.read(name).replace('\n', "\r\n");
    fs::write(site.path("rig.toml"), format!("\u{feff}{}", windows("rig.toml"))).unwrap();
    let utf16: Vec<_> =
        format!("\u{feff}{}", windows(PROFILE).replace("°C", "℃")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(site.path(PROFILE), utf16).unwrap();
    assert_eq!(site.ok(&["safety", "report"]), report);
}

#[test]
fn check_bounds_the_gas_alarms_and_a_real_site_starts_locked() {
    let site = Site::init(&[]);
    let checked = site.json(&["check"]);
    let gas = checked["response_bounds"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|bound| bound["name"].as_str().unwrap().starts_with("gas_"));
    assert_eq!(
        gas.map(|bound| bound["response_ms"].as_u64().unwrap() < 250).collect::<Vec<_>>(),
        [true; 3],
        "{checked}"
    );
    assert_eq!(checked["locked"].as_object().unwrap().len(), 3);
    assert!(site.fails(&["sim"]).contains("real instruments"));
    assert!(site.fails(&["init", "cvd-furnace"]).contains("exists already"));
    assert!(site.fails(&["init", "cvd-furnace", "--speed", "60"]).contains("real time"));
    assert!(site.fails(&["status"]).contains("labharness run"));
}

mod with_the_model {
    use super::*;

    #[test]
    fn plan_gives_steps_or_a_refusal_for_each_line() {
        let _model = the_model();
        let site = Site::simulated(1, &[]);
        let mut planner = site
            .command(&["plan", "--capability", "furnace-process", "--json"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        planner
            .stdin
            .take()
            .unwrap()
            .write_all("\u{feff}Heat to 1023.15 K\r\nHeat to 1200 °C\n\nSputter gold for 5 min\n".as_bytes())
            .unwrap();
        let output = String::from_utf8(planner.wait_with_output().unwrap().stdout).unwrap();
        let plans: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let heating = |temperature: f64| json!([{"skill": "heat_furnace", "args": {"temperature": temperature}}]);
        assert_eq!(
            plans.iter().map(|plan| (plan["steps"].clone(), plan["refusal"]["code"].as_str())).collect::<Vec<_>>(),
            [
                (heating(750.0), None),
                (heating(1200.0), Some("safety_violation")),
                (json!([]), Some("unsupported_intent")),
                (json!([]), Some("unsupported_intent"))
            ]
        );
    }
}
