//! From submission to result.

use super::*;
use crate::hcp::DataClass;

#[test]
fn a_plain_caller_is_answered_in_order_even_when_refused() {
    let mut lab = Lab::new(&[]);
    lab.submit("alpha", anneal(5));
    lab.submit("alpha", json!({"capability": "none"}));
    lab.submit("alpha", reading());
    lab.submit("beta", reading());
    assert_eq!(lab.answers(), ["4 accepted"]);
    lab.operate(Verb::Deny).unwrap();
    assert_eq!(lab.answers(), ["4 accepted", "1 approval_denied", "2 forbidden", "3 accepted"]);
}

#[test]
fn a_caller_who_asks_for_notices_is_answered_in_any_order_and_can_withdraw() {
    let mut lab = Lab::new(&[]);
    lab.send("alpha", "slow", anneal(5), true);
    let notice = lab.mail.last().unwrap().clone();
    assert_eq!((notice.kind.as_str(), &notice.payload["waiting_for"]), ("task_pending", &json!("approval")));
    lab.send("alpha", "quick", reading(), true);
    for user in ["beta-user", "alpha-user"] {
        assert_eq!(lab.answers(), ["quick accepted"]);
        let abort = Abort { session_id: notice.session_id.unwrap(), token: Some("00".into()), reason: None };
        lab.handle(Input::Abort { abort, origin: Origin::Broker { user: Some(user.into()) } });
    }
    assert_eq!(lab.answers(), ["quick accepted", "slow withdrawn"]);
}

#[test]
fn the_rig_goes_to_the_most_urgent_caller_once_it_is_at_rest() {
    let mut lab = Lab::new(&[]);
    lab.submit("alpha", argon(5));
    lab.submit("alpha", argon(5));
    lab.submit("beta", with(argon(5), json!({"priority": "urgent"})));
    lab.busy.insert("heater.contactor".into());
    lab.pass(20);
    assert_eq!(lab.answers(), ["1 accepted"]);
    lab.busy.clear();
    lab.pass(20);
    assert_eq!(lab.answers(), ["1 accepted", "3 accepted", "2 accepted"]);
}

#[test]
fn approval_is_asked_only_once_the_rig_is_free_and_times_out() {
    let mut lab = Lab::new(&[]);
    lab.submit("beta", argon(10));
    lab.submit("alpha", anneal(5));
    assert_eq!(lab.views()[1].waiting_for, None);
    lab.pass(11);
    assert_eq!(lab.views()[0].waiting_for, Some(WaitingFor::Approval));
    lab.pass(3600);
    assert_eq!(lab.answers(), ["1 accepted", "2 approval_timeout"]);
    assert!(lab.outputs.is_empty() && lab.records.keys().all(|key| !key.starts_with(BRIEFS)));
}

#[test]
fn an_approval_lapses_if_the_risk_rises_before_the_start() {
    let night = "[unattended]\nfrom = '13:00'\nuntil = '07:00'\ntime_zone = 'UTC'\n[simulation]";
    let mut lab = Lab::new(&[(MAIN_FILE, "[simulation]", night)]);
    lab.submit("alpha", anneal(60));
    lab.pass(3000);
    lab.operate(Verb::Approve).unwrap();
    let view = lab.views().remove(0);
    assert_eq!((view.risk, view.waiting_for), (Some(crate::hcp::Risk::R5), Some(WaitingFor::Approval)));
    assert!(lab.outputs.is_empty());
}

#[test]
fn concurrent_limit_and_queue_depth_hold() {
    let limits = (MAIN_FILE, "[simulation]", "[limits]\nqueue_depth = 1\n[simulation]");
    let mut lab =
        Lab::new(&[("skills.toml", "risk_floor = \"R1\"", "risk_floor = \"R1\"\nconcurrent_limit = 1"), limits]);
    lab.submit("alpha", argon(5));
    lab.submit("beta", reading());
    lab.submit("alpha", reading());
    assert_eq!(lab.answers(), ["1 accepted", "3 resource_unavailable"]);
    lab.pass(6);
    assert_eq!(lab.answers()[2], "2 accepted");
}

#[test]
fn a_repeat_gets_the_first_answer_and_a_reused_id_is_refused() {
    let mut lab = Lab::new(&[]);
    lab.send("alpha", "same", anneal(5), false);
    lab.send("alpha", "same", anneal(5), false);
    assert!(lab.mail.is_empty() && lab.views().len() == 1);
    lab.operate(Verb::Approve).unwrap();
    lab.send("alpha", "same", anneal(5), false);
    assert_eq!(lab.mail.first(), lab.mail.last());
    lab.send("alpha", "same", anneal(6), false);
    lab.send("beta", "same", reading(), false);
    assert_eq!(lab.answers()[2..], ["same invalid_input", "same accepted"]);
}

#[test]
fn a_dry_run_gives_the_plan_and_touches_nothing_even_on_a_latched_rig() {
    let mut lab = Lab::new(&[]);
    lab.is_latched = true;
    lab.submit("alpha", with(anneal(1800), json!({"dry_run": true})));
    assert_eq!(lab.mail[0].payload["risk_level"], "R1");
    let outputs = &lab.result()["outputs"];
    assert_eq!(
        [&outputs["risk_level"], &outputs["estimated_duration"], &outputs["steps"][1]["skill"]],
        ["R4", "PT55M", "wait"]
    );
    assert!(lab.outputs.is_empty());
}

#[test]
fn a_trip_ends_writers_and_their_queue_even_if_reset_at_once_but_spares_readers() {
    let mut lab = Lab::new(&[]);
    lab.start(anneal(100));
    lab.era += 1;
    lab.pass(1);
    assert_eq!(lab.result()["error_code"], "safety_violation");
    lab.submit("alpha", argon(100));
    lab.submit("beta", argon(100));
    (lab.era, lab.is_latched) = (2, true);
    lab.submit("beta", reading());
    assert_eq!(lab.answers()[2..], ["3 resource_unavailable", "4 accepted"]);
}

#[test]
fn a_pause_stops_the_hold_and_has_a_limit() {
    let mut lab = Lab::new(&[(MAIN_FILE, "[simulation]", "[limits]\npause_timeout = '100 s'\n[simulation]")]);
    lab.start(anneal(50));
    lab.pass(10);
    lab.operate(Verb::Pause).unwrap();
    lab.pass(100);
    assert_eq!((lab.views()[0].held_s, lab.outputs["heater.contactor"]), (10.0, 1.0));
    lab.pass(1);
    assert_eq!(lab.states(), "PAUSED RUNNING FAILED");
    assert_eq!(lab.result()["execution_summary"]["interruptions"][0]["cause"], "paused by root");
    assert!(lab.outputs.is_empty());
}

#[test]
fn max_duration_and_expected_output_fail_a_task() {
    let mut lab = Lab::new(&[]);
    lab.submit("alpha", with(argon(100), json!({"max_duration": "PT10S"})));
    lab.pass(11);
    assert_eq!(lab.result()["error_code"], "timeout");
    let mut task = reading();
    task["expected_output"] = json!({"required_fields": ["pressure"]});
    lab.submit("alpha", task);
    assert_eq!(
        (&lab.result()["error_code"], &lab.result()["partial_outputs"]["temperature"]),
        (&json!("execution_error"), &json!(21.5))
    );
}

#[test]
fn the_rig_stays_reserved_from_loading_until_unloading() {
    let prompts = "risk_floor = \"R1\"\nconfirm_loading = 'Load it.'\nconfirm_unloading = 'Unload it.'";
    let mut lab =
        Lab::new(&[("skills.toml", "risk_floor = \"R1\"", prompts), (MAIN_FILE, "confirms_loading = true", "")]);
    lab.submit("alpha", argon(5));
    lab.submit("beta", argon(5));
    lab.pass(10);
    assert!(lab.views()[0].activity == "Load it." && lab.outputs.is_empty());
    lab.operate(Verb::Resume).unwrap();
    lab.pass(10);
    lab.restart_after(5);
    assert_eq!((lab.views()[0].state, lab.answers().len()), (State::Completed, 1));
    lab.operate(Verb::Resume).unwrap();
    assert_eq!(lab.answers(), ["1 accepted", "2 accepted"]);
}

#[test]
fn t4_data_leaves_only_once_released() {
    for (verb, is_released) in [(Verb::Approve, true), (Verb::Deny, false), (Verb::Abort, false)] {
        let mut lab = Lab::new(&[]);
        let has_left = |lab: &Lab| json!(lab.mail).to_string().contains("21.5");
        lab.submit("local", with(reading(), json!({"data_classification": "T4"})));
        assert!(!has_left(&lab) && lab.views()[0].waiting_for == Some(WaitingFor::Approval));
        lab.operate(verb).unwrap();
        assert_eq!((has_left(&lab), lab.views().len()), (is_released, 0));
    }
}

#[test]
fn unattended_hours_are_judged_on_what_is_left_to_do() {
    let night =
        (MAIN_FILE, "[simulation]", "[unattended]\nfrom = '14:00'\nuntil = '07:00'\ntime_zone = 'UTC'\n[simulation]");
    let r4_at_most = (MAIN_FILE, "\"R5\"", "\"R4\"");
    let mut lab = Lab::new(&[night, r4_at_most]);
    lab.start(anneal(5400));
    lab.pass(3600);
    lab.restart_after(5);
    assert_eq!(lab.states(), "PAUSED RUNNING");

    let loading = ("skills.toml", "risk_floor = \"R1\"", "risk_floor = \"R1\"\nconfirm_loading = 'Load it.'");
    let mut lab = Lab::new(&[night, r4_at_most, loading, (MAIN_FILE, "confirms_loading = true", "")]);
    lab.start(anneal(5400));
    lab.pass(3600);
    assert!(lab.operate(Verb::Resume).unwrap_err().contains("the task is R5") && lab.outputs.is_empty());
}

#[test]
fn a_long_series_keeps_checkpoints_small_and_is_filed_whole_even_if_aborted() {
    let steps = "{ repeat = 500, steps = [{ read = 'gauge.pressure', as = 'pressure' }, { hold = '1 s' }] }";
    let mut lab = Lab::running(steps, &[], "");
    lab.pass(200);
    lab.restart_after(0);
    lab.pass(99);
    let checkpoint = lab.records[&progress_key(lab.mail[0].session_id.unwrap())].to_string();
    assert!(checkpoint.len() < 8000, "{} bytes", checkpoint.len());
    lab.operate(Verb::Abort).unwrap();
    let [table, plot] = &lab.files[..] else { panic!("{:?}", lab.files) };
    let rows = (0..300).map(|second| format!("{second}.000,1,21.5\n"));
    assert_eq!(table.contents, format!("elapsed (s),step,\"pressure (mbar)\"\n{}", rows.collect::<String>()));
    assert!(table.name == "readings.csv" && plot.name == "plot.svg" && plot.contents.contains("pressure (mbar)"));
}

#[test]
fn a_capability_chooses_its_axes_and_secret_readings_are_sealed() {
    let steps = "{ repeat = 2, steps = [{ call = 'read_pressure' }, { call = 'read_temperature' }] }";
    let load = |y: &str| {
        let plot = format!("plot = {{ x = 'temperature', y = '{y}' }}\nrisk_floor = \"R1\"");
        trial::load(steps, &[("skills.toml", "risk_floor = \"R1\"", &plot)])
    };
    assert!(load("presure").unwrap_err().message.contains("did you mean `pressure`"));
    let mut lab = Lab::on(load("pressure").unwrap());
    lab.submit("alpha", reading());
    assert!(lab.files.is_empty());
    lab.submit("local", with(trial_task(), json!({"data_classification": "T3"})));
    assert_eq!(
        lab.result()["outputs"]["readings"][3],
        json!({"step": 1, "name": "temperature", "value": 21.5, "unit": "°C"})
    );
    assert!(lab.files.iter().all(|file| file.is_secret));
    assert!(lab.files[1].contents.contains("temperature (°C)") && !lab.files[1].contents.contains("elapsed"));
}

#[test]
fn a_secret_task_has_the_bench_to_itself_and_is_not_starved() {
    let mut lab = Lab::new(&[]);
    let watch =
        |class: &str| with(hold(step("read_temperature", json!({})), 10), json!({"data_classification": class}));
    for (caller, class) in [("alpha", "T1"), ("local", "T3"), ("local", "T3"), ("alpha", "T2")] {
        lab.submit(caller, watch(class));
    }
    lab.submit("beta", with(reading(), json!({"dry_run": true})));
    assert_eq!(lab.answers(), ["1 accepted", "5 accepted"]);
    for running in [[DataClass::T1].as_slice(), &[DataClass::T3; 2], &[DataClass::T2]] {
        let at_work = lab.views().into_iter().filter(|view| view.state == State::Running);
        assert_eq!(at_work.map(|view| view.data_class).collect::<Vec<_>>(), running);
        lab.pass(11);
    }
}
