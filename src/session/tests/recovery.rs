//! After a restart.

use super::*;

#[test]
fn a_short_outage_resumes_the_hold_where_it_was() {
    let mut lab = Lab::new(&[]);
    lab.start(anneal(100));
    lab.pass(61);
    lab.restart_after(60);
    assert_eq!((lab.views()[0].held_s, lab.outputs["furnace.setpoint"]), (60.0, 500.0));
    lab.pass(41);
    assert_eq!(lab.states(), "PAUSED RUNNING COMPLETED");
    let sequences: Vec<_> = lab.mail.iter().filter_map(|message| message.payload["sequence"].as_u64()).collect();
    assert!(sequences.iter().zip(1..).all(|(sequence, expected)| *sequence == expected));
}

#[test]
fn a_long_outage_a_doubtful_clock_or_r5_waits_for_a_person() {
    let steps = [
        step("flow_argon", json!({"flow": 50})),
        step("flow_hydrogen", json!({"flow": 5})),
        step("wait", json!({"duration": 100})),
    ];
    let hydrogen = json!({"inputs": {"steps": steps}});
    let as_it_is: fn(&mut Moment) = |_| ();
    for (task, outage_s, tamper, cause) in [
        (anneal(100), 121, as_it_is, "longer than"),
        (anneal(100), 121, |clock| clock.at -= SECOND * 100, "longer than"),
        (anneal(100), 5, |clock| (clock.boot, clock.at) = ("second".into(), clock.at - SECOND * 30), "clock"),
        (anneal(100), 121, |clock| (clock.boot, clock.is_trusted) = ("second".into(), false), "clock"),
        (hydrogen, 1, as_it_is, "R5"),
    ] {
        let mut lab = Lab::new(&[]);
        lab.start(task);
        lab.pass(10);
        tamper(&mut lab.moment);
        lab.restart_after(outage_s);
        lab.pass(5);
        lab.restart_after(1);
        let view = lab.views().remove(0);
        assert!(view.state == State::Paused && view.activity.contains(cause) && lab.outputs.is_empty(), "{view:?}");
        lab.operate(Verb::Resume).unwrap();
        lab.pass(95);
        assert_eq!(lab.states(), "PAUSED RUNNING COMPLETED");
    }
}

#[test]
fn a_latch_a_changed_site_or_the_callers_wish_fails_an_interrupted_task() {
    let changed =
        Arc::new(example::edited("skills.toml", "default = \"20 °C/min\"", "default = \"5 °C/min\"").unwrap());
    for case in ["latched", "no longer allows", "asked to fail"] {
        let mut lab = Lab::new(&[]);
        lab.start(with(anneal(100), json!({"fail_on_interruption": case == "asked to fail"})));
        lab.is_latched = case == "latched";
        if case == "no longer allows" {
            lab.site = changed.clone();
        }
        lab.restart_after(1);
        assert_eq!(lab.states(), "PAUSED RUNNING FAILED");
        assert!(
            lab.result()["error_message"].as_str().unwrap().contains(&case.replace("latched", "tripped"))
                && lab.outputs.is_empty()
        );
    }
}

const DOSE: &str = "{ set = 'argon.setpoint', to = 'flow' }, { set = 'pump.running', to = 'on' },
    { wait_until = 'pump.running == 0', within = '1 h' }, { set = 'pump.running', to = 'off' }, { hold = '10 s' }";
const TARE: &str = "{ set = 'argon_valve.open', to = 'on' }";

#[test]
fn an_interrupted_dose_waits_for_a_person_and_is_never_sent_again() {
    for (silent, was_paused) in [("pump.running", false), ("", false), ("", true)] {
        let mut lab = Lab::running(DOSE, trial::ONCE_ONLY, silent);
        if was_paused {
            lab.operate(Verb::Pause).unwrap();
        }
        lab.silent = "";
        for _ in 0..2 {
            lab.restart_after(1);
            let view = lab.views().remove(0);
            assert!(
                view.state == State::Paused && view.activity.contains("pump.running may have been lost"),
                "{view:?}"
            );
        }
        lab.operate(Verb::Resume).unwrap();
        lab.pass(10);
        assert_eq!(lab.writes, ["argon.setpoint=30", "pump.running=1", "argon.setpoint=30", "pump.running=0"]);
        assert_eq!(lab.states(), "PAUSED RUNNING COMPLETED");
    }
}

#[test]
fn a_finished_dose_or_tare_is_no_reason_to_wait_and_is_not_restored() {
    let mut lab = Lab::running(&format!("{TARE}, {DOSE}"), trial::ONCE_ONLY, "");
    lab.outputs.remove("pump.running");
    lab.pass(1);
    lab.writes.clear();
    lab.restart_after(1);
    assert_eq!((lab.states().as_str(), lab.writes.join(" ").as_str()), ("PAUSED RUNNING", "argon.setpoint=30"));
}

#[test]
fn only_the_write_that_was_under_way_is_taken_as_done() {
    let mut lab =
        Lab::running(&format!("{TARE}, {{ set = 'pump.running', to = 'on' }}"), trial::ONCE_ONLY, "argon_valve.open");
    lab.restart_after(1);
    lab.restart_after(1);
    assert!(lab.views()[0].activity.starts_with("the write to argon_valve.open may"));
    lab.operate(Verb::Resume).unwrap();
    assert_eq!(lab.writes, ["argon_valve.open=1", "pump.running=1"]);
}

#[test]
fn a_clock_that_jumps_within_one_boot_changes_nothing() {
    for jump_h in [-24 * 400, 24 * 400] {
        let mut lab = Lab::new(&[]);
        lab.start(anneal(20));
        lab.pass(10);
        lab.moment.at += jiff::SignedDuration::from_hours(jump_h);
        lab.restart_after(30);
        lab.pass(11);
        assert_eq!(lab.result()["execution_summary"]["interruptions"][0]["duration"], "PT30S");
        assert_eq!(lab.states(), "PAUSED RUNNING COMPLETED");
    }
}

fn reboot(lab: &mut Lab, outage_s: u32) {
    lab.moment =
        Moment { boot: lab.moment.boot.clone() + "+", uptime: Duration::ZERO, is_trusted: false, ..lab.moment };
    lab.restart_after(outage_s);
}

#[test]
fn after_a_reboot_it_waits_for_the_clock_and_counts_a_string_of_outages_as_one() {
    for (reboots, states) in [(1, "PAUSED RUNNING"), (3, "PAUSED")] {
        let mut lab = Lab::new(&[]);
        lab.start(anneal(100));
        for _ in 0..reboots {
            reboot(&mut lab, 40);
            lab.pass(10);
        }
        assert!(lab.operate(Verb::Resume).unwrap_err().contains("clock to be set") && lab.outputs.is_empty());
        lab.moment.is_trusted = true;
        lab.pass(1);
        assert_eq!(lab.states(), states);
    }
}

#[test]
fn an_instrument_that_starts_late_is_waited_for_and_then_a_person() {
    for (late_s, states) in [(20, "PAUSED RUNNING"), (31, "PAUSED")] {
        let mut lab = Lab::new(&[]);
        lab.submit("alpha", argon(100));
        lab.forced.insert("argon.setpoint", None);
        lab.restart_after(1);
        lab.pass(late_s);
        lab.forced.clear();
        lab.pass(1);
        assert_eq!(lab.states(), states);
    }
}

#[test]
fn a_dose_is_settled_by_the_pumps_counter_unless_that_was_reset() {
    let dose = json!({"capability": "bench-process", "inputs": {"steps": [step("dispense", json!({"volume": 2}))]}});
    for (counter_ml, concern) in [(5.0, None), (3.5, Some("cut short at 25.0 %")), (0.0, Some("can't say"))] {
        let mut lab = Lab::on(example::simulated("wet-bench", 1.0, &[]).unwrap());
        lab.forced.extend([("pump.dispensed", Some(3.0)), ("pump.paused", Some(0.0))]);
        lab.start(dose.clone());
        lab.forced.extend([("pump.dispensed", Some(4.0)), ("pump.running", Some(1.0))]);
        lab.restart_after(1);
        assert_eq!(lab.views()[0].waiting_for, None, "the counter of a pump that still runs isn't believed");
        lab.forced.remove("pump.running");
        lab.forced.insert("pump.dispensed", Some(counter_ml));
        lab.pass(2);
        if let Some(concern) = concern {
            assert!(lab.views()[0].activity.contains(concern), "{:?}", lab.views());
            lab.operate(Verb::Resume).unwrap();
        }
        assert_eq!(lab.states(), "PAUSED RUNNING COMPLETED");
        assert_eq!(lab.writes.iter().filter(|write| *write == "pump.running=1").count(), 1);
    }
}

#[test]
fn a_task_that_keeps_killing_the_daemon_fails_but_not_one_that_gets_on_or_is_stopped() {
    let between_restarts: [fn(&mut Lab); 3] = [|_| (), |lab| lab.pass(2), |lab| lab.handle(Input::Stop)];
    for (between, fails) in between_restarts.into_iter().zip([true, false, false]) {
        let mut lab = Lab::new(&[]);
        lab.submit("alpha", argon(100));
        lab.submit("beta", argon(100));
        for _ in 0..5 {
            assert_eq!(lab.answers(), ["1 accepted"]);
            between(&mut lab);
            lab.restart_after(1);
        }
        assert_eq!((lab.states().ends_with("FAILED"), lab.answers().len()), (fails, 1 + usize::from(fails)));
        assert!(!fails || lab.result()["error_code"] == "internal_error" && lab.answers()[1] == "2 accepted");
    }
}

#[test]
fn planning_begins_again_and_only_the_request_that_was_being_planned_is_blamed() {
    let mut lab = Lab::new(&[]);
    lab.submit("alpha", json!({}));
    lab.submit("beta", json!({}));
    (0..5).for_each(|_| lab.restart_after(1));
    let next = lab.views().remove(0);
    assert_eq!((lab.answers(), lab.sessions.planning), (vec!["1 resource_unavailable".into()], Some(next.session_id)));
}

#[test]
fn an_approval_outlasts_only_a_tolerated_outage_and_an_unknown_one_calls_for_approval() {
    for (outage_s, waiting_for) in [(5, None), (200, Some(WaitingFor::Approval))] {
        let mut lab = Lab::new(&[]);
        lab.submit("alpha", anneal(5));
        lab.busy.insert("heater.contactor".into());
        lab.operate(Verb::Approve).unwrap();
        lab.restart_after(outage_s);
        assert_eq!(lab.views()[0].waiting_for, waiting_for);
    }
    let mut lab = Lab::new(&[]);
    lab.busy.insert("argon.setpoint".into());
    lab.submit("alpha", argon(5));
    lab.busy.clear();
    reboot(&mut lab, 1);
    lab.pass(130);
    assert_eq!((lab.views()[0].waiting_for, lab.writes.len()), (Some(WaitingFor::Approval), 0));
}

#[test]
fn a_prompt_is_asked_again_and_its_outputs_come_back_only_once_it_is_confirmed() {
    let mut lab =
        Lab::running("{ set = 'argon.setpoint', to = 'flow' }, { ask = 'Turn it.' }, { hold = '9 s' }", &[], "");
    lab.restart_after(5);
    lab.pass(5);
    assert!(lab.views()[0].activity == "Turn it." && lab.outputs.is_empty());
    lab.operate(Verb::Resume).unwrap();
    assert_eq!(lab.outputs["argon.setpoint"], 30.0);
}

#[test]
fn tasks_of_a_rig_that_has_been_replaced_end_cleanly() {
    let mut lab = Lab::new(&[]);
    lab.start(anneal(100));
    lab.submit("beta", anneal(100));
    lab.site = Arc::new(example::simulated("iv-bench", 1.0, &[]).unwrap());
    lab.restart_after(1);
    assert_eq!((lab.states().as_str(), lab.answers()[1].as_str()), ("PAUSED RUNNING FAILED", "2 forbidden"));
}

#[test]
fn a_task_that_was_queued_a_month_ago_does_not_start() {
    let mut lab = Lab::new(&[]);
    lab.busy.insert("argon.setpoint".into());
    lab.submit("alpha", argon(5));
    lab.busy.clear();
    lab.restart_after(30 * 86_400);
    assert_eq!((lab.answers(), lab.writes.len()), (vec!["1 resource_unavailable".into()], 0));
}
