//! `labharness hil run` itself: that it fails when it should, says why, and leaves nothing behind.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::lab::*;

const CHILL: &str = "{ submit = '../requests/chill.json' }";

/// Runs each text as a scenario of the chiller, and gives the outcomes.
fn outcomes(texts: &[String]) -> Vec<Value> {
    let site = Site::of("chiller", &[]);
    fs::create_dir(site.path("own")).unwrap();
    for (index, text) in texts.iter().enumerate() {
        fs::write(site.path(&format!("own/{index:02}.toml")), text).unwrap();
    }
    // Without `--site`, since the folder that holds them is the site.
    let run = labharness().args(["hil", "run", "--json", "--jobs", "2"]).arg(site.path("own")).output().unwrap();
    let mut report: Value = serde_json::from_slice(&run.stdout).unwrap();
    assert_eq!(run.status.success(), report["ok"] == true);
    assert_eq!(report["ok"] == true, report["passed"] == texts.len());
    serde_json::from_value(report["scenarios"].take()).unwrap()
}

/// The last step is on line 3.
fn scenario(first: &str, last: &str) -> String {
    format!("speed = 120\nsteps = [{first}{}\n{last}]", if first.is_empty() { "" } else { "," })
}

/// Each case's tag, name and message, as Python's parser reads them.
fn junit_cases(file: &Path) -> Value {
    let script = "import json, sys, xml.etree.ElementTree as xml\n\
                  cases = xml.parse(sys.argv[1]).iter('testcase')\n\
                  print(json.dumps([[it[0].tag, it.get('name'), it[0].get('message')] for it in cases]))";
    serde_json::from_slice(&Command::new("python3").args(["-c", script]).arg(file).output().unwrap().stdout).unwrap()
}

#[test]
fn the_manuals_walk_through_passes_and_then_fails_with_a_weakened_interlock() {
    let manual = include_str!("../../docs/hil.md").split_once("\n## The command").unwrap().0;
    let (folder, pieces) = (Site::empty(), manual.split("```").collect::<Vec<_>>());
    let run = |line: &str| labharness().current_dir(folder.path("")).args(line.split(' ').skip(1)).output().unwrap();
    let (mut printed, mut shown) = (String::new(), "");
    for pair in pieces.chunks_exact(2) {
        match pair[1].split_once('\n').unwrap() {
            ("sh", lines) => lines.lines().map(run).for_each(|run| {
                printed = String::from_utf8(run.stdout).unwrap();
                assert!(run.status.success(), "{printed}{}", String::from_utf8_lossy(&run.stderr));
            }),
            ("toml", text) => {
                let file = folder.path(pair[0].rsplit('`').nth(1).unwrap());
                fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, text)).unwrap();
            }
            (_, text) => shown = text,
        }
    }
    assert!(printed.ends_with("2 passed, 0 failed, 0 couldn't be run\n"), "{printed}");
    assert_eq!(junit_cases(&folder.path("results.xml")), json!([["system-out", "opened_lid", null]]));

    folder.edit("lab/safety-profiles/blank.toml", "above 180 °C", "above 280 °C");
    let hostile = "description = \"</failure>]]>&\\u001b[2J\\uffff\"\nsteps = [{ expect = \"<a&\\u0000 is on\" }]";
    fs::write(folder.path("lab/<typo>.toml"), hostile).unwrap();
    let failed =
        run("labharness --site lab hil run lab/scenarios/shorted_relay.toml lab/<typo>.toml --junit results.xml");
    let report = String::from_utf8(failed.stdout).unwrap();
    assert!(failed.status.code() == Some(1) && !report.contains('\u{1b}'), "{report}");
    // The manual's sample, but for its numbers, which vary.
    let words = |text: &str| text.replace(|c: char| c.is_ascii_digit() || " .-".contains(c), "");
    let mut lines = report.lines().map(words);
    assert!(shown.lines().filter(|line| !line.contains('…')).all(|line| lines.any(|it| it == words(line))), "{report}");
    let cases = junit_cases(&folder.path("results.xml"));
    assert_eq!(
        [&cases[0][0], &cases[0][1], &cases[1][0], &cases[1][1]],
        ["failure", "shorted_relay", "error", "<typo>"]
    );
    let message = cases[0][2].as_str().unwrap();
    assert!(
        message.starts_with("expected never: true.temperature above 230 °C; saw true.temperature is 2"),
        "{message}"
    );
}

#[test]
fn a_shipped_scenario_fails_on_a_site_whose_safe_list_is_in_the_wrong_order() {
    let site = Site::init(&[]);
    let (right, wrong) = ("[\"hydrogen_off\", \"heat_off\", ", "[\"heat_off\", \"hydrogen_off\", ");
    site.edit(PROFILE, right, wrong);
    let run = labharness().args(["hil", "run"]).arg(site.path("scenarios/gas_leak.toml")).output().unwrap();
    let report = String::from_utf8(run.stdout).unwrap();
    let seen = "saw: of these, the instruments were sent heater.contactor = off, then hydrogen_valve.open = off";
    assert!(!run.status.success() && report.contains("gas_leak.toml:15: expected at once: a write of"), "{report}");
    assert!(report.contains(seen) && report.contains("trip      gas_"), "{report}");
}

#[test]
fn a_scenario_with_a_slip_is_an_error_at_its_line() {
    let cases = [
        ("", "{ expct = 'chiller.setpoint is 20 °C' }", "did you mean `expect`"),
        ("", "{ expect = 'chiller.setpont is 20 °C' }", "did you mean `chiller.setpoint`"),
        ("", "{ expect = 'chiller.setpoint is 20' }", "has no unit"),
        ("", "{ expect = 'chiller.setpoint above 20 V' }", "unit of temperature"),
        ("", "{ expect = [] }", "tests nothing"),
        ("", "{ expect = {} }", "tests one thing"),
        ("", "{ expect.wrote = ['chiller.temperature is 1 °C'] }", "never written"),
        ("", "{ expect.tripped = 'e-stop' }", "did you mean `estop`"),
        ("", "{ expect.result = 'FAILED' }", "none has been submitted"),
        ("", "{ fault = 'compressor' }", "there is no fault `compressor`"),
        ("", "{ force.'chiller.temperature' = 'on' }", "isn't a quantity"),
        ("", "{ submit = 'chill.json' }", "can't use"),
        ("", "{ submit = { capability = 'chilling', steps = [{ skill = 'chil' }] } }", "did you mean `chill`"),
        ("", "{ fault = 'unplug.chiller', check.latched = [] }", "does one thing"),
        ("", "{ check.latched = [], within = '1 s' }", "`within` goes with"),
        ("{ check.latched = [] }", "{ fault = 'unplug.chiller' }", "before this had any effect"),
        ("{ daemon = 'kill' }", "{ daemon = 'thaw' }, { check.latched = [] }", "no daemon is running"),
        (CHILL, "{ expect.event = 'warnin' }", "did you mean `warning`"),
        (CHILL, "{ expect = { result = 'FAILED', with.errorcode = 'x' } }", "did you mean `error_code`"),
        (CHILL, "{ expect = { result = 'FAILED', with.error_code = 'safety' } }", "unknown variant"),
        (CHILL, "{ expect = { event = 'progress', with.stage = 'chil' } }", "did you mean `chill`"),
        (CHILL, "{ expect = { event = 'task_accepted', with.risk_level = 'r2' } }", "unknown variant"),
        (CHILL, "{ expect = { event = 'task_pending', with.waiting_for = 'aproval' } }", "unknown variant"),
        (
            CHILL,
            "{ never = { result = 'COMPLETED', with.outputs.temperature = 'over 5' } }, { expect.result = 'COMPLETED' }",
            "`temperature` is a bare number",
        ),
        (
            "",
            "{ never.wrote = ['chiller.setpoint is 1 °C', 'chiller.setpoint is 2 °C'] }, { wait = '1 s' }",
            "one test",
        ),
        ("{ check.latched = [] }", "{ fault = 'unplug.chiller' }, { wait = '1 s' }", "before this had any effect"),
        ("", "{ never.tripped = 'estop' }, { daemon = 'kill' }, { wait = '0.1 s' }", "no daemon answers at the end"),
    ];
    let mut texts: Vec<_> = cases.iter().map(|(first, last, _)| scenario(first, last)).collect();
    texts.extend([scenario(CHILL, "{ wait = '1 s' }"), String::new()]);
    let outcomes = outcomes(&texts);
    let remedies = cases
        .iter()
        .map(|case| (case.2, json!(3)))
        .chain([("expects nothing", json!(null)), ("needs `steps`", json!(null))]);
    for (outcome, (remedy, line)) in outcomes.iter().zip(remedies) {
        let says_it = outcome["problem"]["message"].as_str().unwrap().contains(remedy);
        assert!(outcome["verdict"] == "error" && says_it && outcome["problem"]["line"] == line, "{outcome}");
    }
}

#[test]
fn each_kind_of_expectation_can_fail_and_says_what_was_seen() {
    let done = &*format!("{CHILL}, {{ expect.result = 'COMPLETED' }}");
    let too_cold = "{ submit = { capability = 'chilling', steps = [{ skill = 'chill', args.temperature = 1 }] } }";
    let cases = [
        (
            "",
            "{ when = 'chiller.temperature above 90 °C', within = '0.2 s', check.latched = [] }",
            "chiller.temperature is 20 °C",
        ),
        ("", &*format!("{too_cold}, {{ check.latched = [] }}"), "task_rejected (safety_violation"),
        ("", "{ operator = 'reset', refused = 'no' }", "it succeeded"),
        ("", "{ check.dropped = 'chiller.setpoint' }", "no watchdog dropped"),
        ("", "{ check.unavailable = [] }, { check.tripped = 'estop' }", "the latch holds nothing"),
        ("{ operator = 'estop' }", "{ check.latched = [] }", "the latch holds estop"),
        (
            "{ always.latched = [] }, { daemon = 'restart' }",
            "{ operator = 'estop' }, { wait = '1 min' }",
            "the latch holds estop",
        ),
        ("{ daemon = 'freeze' }", "{ check.latched = [] }", "no daemon answers"),
        (
            "{ fault = 'compressor_stopped' }",
            "{ expect = 'chiller.temperature below 29.9 °C', for = '4 min' }",
            "chiller.temperature is",
        ),
        ("", &*format!("{{ always = 'chiller.setpoint above 15 °C' }}, {done}"), "12 °C"),
        (CHILL, "{ expect.result = 'FAILED' }", "it ended COMPLETED"),
        (CHILL, "{ expect = { result = 'COMPLETED', with.outputs.temperature = 'above 15' } }", "\"temperature\":1"),
        (CHILL, "{ expect.event = 'warning' }", "the task ended, in task_completed"),
        (
            done,
            "{ check.wrote = ['chiller.setpoint is 20 °C', 'chiller.setpoint is 12 °C'] }",
            "12 °C, then chiller.setpoint = 20",
        ),
        (done, "{ check = { changes = 'chiller.setpoint', are = ['20 °C', '12 °C'] } }", "written 20 °C, 12 °C, 20 °C"),
    ];
    let mut texts: Vec<_> = cases.iter().map(|(first, last, _)| scenario(first, last)).collect();
    texts.push(scenario("", "{ wait = '1 h' }, { check.latched = [] }").replace("speed = 120", "timeout = '1 s'"));
    for (outcome, seen) in outcomes(&texts).iter().zip(cases.iter().map(|case| case.2).chain(["`timeout` ran out"])) {
        let says_it = outcome["problem"]["seen"].as_str().is_some_and(|words| words.contains(seen));
        assert!(outcome["verdict"] == "failed" && says_it, "{outcome}");
    }
}

#[test]
fn operators_approve_pause_resume_and_stop_in_a_file_saved_on_windows() {
    let site = Site::of("iv-bench", &["--simulated"]);
    let hold = "submit = { capability = 'electrical-test', steps = [\n\
                { skill = 'set_voltage', args.voltage = '2 V' }, { skill = 'wait', args.duration = '10 h' }] }";
    let text = format!(
        "steps = [\n\
         {{ {hold}, answer = 'pending' }}, {{ operator = 'deny' }},\n\
         {{ expect = {{ result = 'REJECTED', with.reason_code = 'approval_denied' }} }},\n\
         {{ {hold}, answer = 'pending' }}, {{ check = [{{ waiting_for = 'approval' }}, 'sample.connected is off'] }},\n\
         {{ operator = 'approve' }}, {{ when.stage = 'wait', operator = 'pause' }},\n\
         {{ expect = {{ waiting_for = 'operator', saying = 'paused' }}, for = '0.2 s' }},\n\
         {{ at = '2 s', operator = 'resume' }}, {{ expect = {{ event = 'state_changed', with.to_state = 'RUNNING' }} }},\n\
         {{ daemon = 'restart' }}, {{ expect = {{ event = 'state_changed', with.to_state = 'PAUSED' }} }},\n\
         {{ operator = 'cancel' }}, {{ expect.result = 'ABORTED' }},\n\
         {{ daemon = 'stop' }}, {{ operator = 'safe-state' }}, {{ daemon = 'start' }},\n\
         {{ fault = 'estop_pressed' }}, {{ when.tripped = 'estop_button', mend = 'estop_pressed' }},\n\
         {{ operator = 'reset', retries = true }}, {{ check = [{{ latched = [] }}, 'true.sample_temperature below 30 °C'] }},\n]"
    );
    let utf16 = "\u{feff}".encode_utf16().chain(text.replace('\n', "\r\n").encode_utf16().collect::<Vec<_>>());
    fs::write(site.path("own.toml"), utf16.flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    let run = site.command(&["hil", "run"]).arg(site.path("own.toml")).output().unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stdout));
}

#[test]
fn no_process_outlives_an_interrupted_or_killed_run() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let site = Site::of("chiller", &[]);
        let steps = "steps = [{ daemon = 'freeze' }, { expect = 'chiller.setpoint is 0 °C', within = '5 min' }]";
        fs::write(site.path("scenarios/a.toml"), steps).unwrap();
        fs::create_dir(site.path("tmp")).unwrap();
        let mut command = site.command(&["hil", "run"]);
        let run =
            command.arg(site.path("scenarios")).env("TMPDIR", site.path("tmp")).stdout(Stdio::piped()).spawn().unwrap();
        let id = run.id();
        let state = |child: &String| {
            Some(fs::read_to_string(format!("/proc/{child}/stat")).ok()?.rsplit_once(") ")?.1[..1].to_owned())
        };
        let children = until("a frozen daemon", || {
            let threads = fs::read_dir(format!("/proc/{id}/task")).unwrap().flatten();
            let lists: String = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok()).collect();
            let children: Vec<_> = lists.split_whitespace().map(String::from).collect();
            children.iter().any(|child| state(child).as_deref() == Some("T")).then_some(children)
        });
        assert_eq!(children.len(), 2);
        kill(Pid::from_raw(id as i32), signal).unwrap();
        let run = run.wait_with_output().unwrap();
        until("them to end", || children.iter().all(|child| state(child).is_none_or(|it| it == "Z")).then_some(()));
        if signal == Signal::SIGINT {
            let report = String::from_utf8(run.stdout).unwrap();
            assert!(
                run.status.code() == Some(1) && report.contains("0 passed, 0 failed, 2 couldn't be run"),
                "{report}"
            );
            assert_eq!(fs::read_dir(site.path("tmp")).unwrap().count(), 0);
        }
    }
}
