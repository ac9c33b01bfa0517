//! Tasks that delegate, with the test as the other box, and tasks that were delegated.

use super::*;
use crate::hcp::Risk;
use crate::site::delegates;

const CALL: &str = "{ call = 'probe' }";
const UNDER_ARGON: &str = "{ set = 'argon.setpoint', to = 'flow' }, { call = 'probe' }";
const CHILD: Uuid = Uuid::from_u128(7);

fn site(steps: &str, edits: &[(&str, &str)]) -> Lab {
    Lab::on(delegates::trial(steps, edits).unwrap())
}

fn started(steps: &str, edits: &[(&str, &str)], constraints: Json) -> Lab {
    let mut lab = site(steps, edits);
    lab.submit("alpha", with(trial_task(), constraints));
    if lab.answers().is_empty() {
        lab.operate(Verb::Approve).unwrap();
    }
    lab
}

/// As another box would send it, with `seconds` to go.
fn delegated(lab: &Lab, mut task: Json, via: &[&str], max_risk: &str, seconds: u32) -> Json {
    let deadline = lab.moment.at + SECOND * seconds;
    task["context"] =
        json!({"x-hcp-delegation": {"via": via, "parent_session": CHILD, "max_risk": max_risk, "deadline": deadline}});
    task
}

fn ended(state: State, reason: Option<&str>, outputs: Json) -> News {
    let artifact =
        json!({"name": "iv.csv", "type": "text/csv", "uri": "hcp://7", "size_bytes": 1, "checksum": "sha256:0"});
    let (outputs, artifacts) = (outputs.as_object().unwrap().clone(), vec![serde_json::from_value(artifact).unwrap()]);
    News::Ended(Ending { state, reason: reason.map(String::from), outputs, artifacts })
}

fn completed(current: f64) -> News {
    ended(State::Completed, None, json!({"current": current}))
}

impl Lab {
    /// From the child of the last order.
    fn hear(&mut self, news: News) {
        self.handle(Input::Child { bond: self.orders.last().unwrap().0.clone(), news });
    }

    fn order_kinds(&self) -> String {
        let kind = |(_, order): &(_, Order)| match order {
            Order::Submit(_) => "submit",
            Order::Listen => "listen",
            Order::Abort => "abort",
        };
        self.orders.iter().map(kind).collect::<Vec<_>>().join(" ")
    }

    fn submissions(&self) -> Vec<&Envelope> {
        self.orders
            .iter()
            .filter_map(|(_, order)| if let Order::Submit(it) = order { Some(&**it) } else { None })
            .collect()
    }

    fn last_of(&self, kind: &str) -> &Json {
        &self.mail.iter().rfind(|message| message.kind == kind).unwrap().payload
    }

    fn times_told(&self, words: &str) -> usize {
        self.mail.iter().filter(|message| message.payload.to_string().contains(words)).count()
    }
}

#[test]
fn a_child_gets_the_steps_and_the_parents_terms_and_its_declared_outputs_come_back() {
    let steps = "{ call = 'read_temperature' }, { call = 'probe', with.bias = '500 mV' }";
    let mut lab = started(steps, &[], json!({"priority": "high", "data_classification": "T3"}));
    let (parent, sent) = (lab.views()[0].session_id, lab.submissions()[0].clone());
    let lineage =
        json!({"via": ["box"], "parent_session": parent, "max_risk": "R2", "deadline": "2030-01-07T12:10:00Z"});
    let payload = json!({
        "capability": "electrical-test", "caller_id": "box", "intent": "Probe it",
        "inputs": {"steps": [step("set_voltage", json!({"voltage": "0.5 V"}))]},
        "constraints": {"max_duration": "PT10M", "data_classification": "T3", "priority": "high", "fail_on_interruption": false},
        "expected_output": {"required_fields": ["current"]}, "context": {"x-hcp-delegation": lineage},
    });
    assert_eq!((&sent.payload, &lab.last_of("task_accepted")["risk_level"]), (&payload, &json!("R2")));

    lab.hear(News::Accepted { session: Some(CHILD), risk: Some(Risk::R2) });
    lab.hear(News::Progress { sequence: 3, words: "half\nway".into() });
    lab.hear(ended(State::Completed, None, json!({"current": 0.1, "temperature": 0, "simulated": true})));
    let (outputs, child) = (&lab.result()["outputs"], &lab.result()["outputs"]["delegated"][0]);
    assert_eq!((&outputs["temperature"], &child["outputs"]), (&json!(21.5), &json!({"current": 0.1})));
    assert_eq!(
        json!([child["box"], child["session_id"], child["state"], child["artifacts"][0]["name"], child["simulated"]]),
        json!(["prober", CHILD, "COMPLETED", "iv.csv", true])
    );
    assert_eq!(lab.records[&archive_key(parent)]["result"]["outputs"]["delegated"][0], *child);
    assert_eq!(
        (lab.times_told("probe on `prober`: half way"), lab.order_kinds(), lab.bonds().len()),
        (1, "submit".into(), 0)
    );
}

#[test]
fn a_child_that_does_not_deliver_fails_the_parent_and_says_why() {
    for (news, message) in [
        (ended(State::Rejected, Some("forbidden: no access"), json!({})), "was rejected: forbidden: no access"),
        (ended(State::Failed, Some("timeout: too slow"), json!({"current": 1})), "failed: timeout: too slow"),
        (ended(State::Aborted, Some("by an operator"), json!({})), "was aborted there: by an operator"),
        (ended(State::Completed, None, json!({"voltage": 1})), "completed without the output `current`"),
        (ended(State::Completed, None, json!({"current": "x".repeat(20_000)})), "the limit is 16000"),
    ] {
        let mut lab = started(UNDER_ARGON, &[], json!({}));
        lab.hear(news);
        let (result, fault) = (lab.result(), lab.result()["error_message"].as_str().unwrap());
        assert!(fault.starts_with("probe on `prober` ") && fault.ends_with(message), "{fault}");
        assert_eq!(result["partial_outputs"]["delegated"][0]["artifacts"][0]["name"], "iv.csv");
        assert_eq!((lab.order_kinds(), lab.bonds().len(), lab.outputs.len()), ("submit".into(), 0, 0));
    }
}

#[test]
fn however_the_parent_ends_it_closes_at_once_and_owes_an_abort_until_the_child_has_ended() {
    type End = fn(&mut Lab);
    let endings: [(&str, End); 6] = [
        ("ABORTED", |lab| _ = lab.operate(Verb::Abort).unwrap()),
        ("has tripped", |lab| {
            lab.era += 1;
            lab.pass(1)
        }),
        ("max_duration", |lab| {
            lab.operate(Verb::Pause).unwrap();
            lab.pass(901)
        }),
        ("after 10 min, probe on `prober` hasn't ended", |lab| lab.pass(601)),
        ("dropped", |lab| lab.handle(Input::Lost { channel: "argon.setpoint".into(), message: "dropped".into() })),
        ("is R3, and this box's staff declared it as R2", |lab| {
            lab.hear(News::Accepted { session: Some(CHILD), risk: Some(Risk::R3) })
        }),
    ];
    for (cause, end) in endings {
        let mut lab = started(UNDER_ARGON, &[], json!({"max_duration": "PT15M"}));
        end(&mut lab);
        assert!(lab.times_told(cause) > 0 && lab.views().is_empty() && lab.outputs.is_empty(), "{cause}");
        lab.restart_after(1);
        assert_eq!(lab.order_kinds(), "submit abort abort", "{cause}");
        lab.hear(ended(State::Aborted, None, json!({})));
        lab.restart_after(1);
        assert_eq!(lab.order_kinds(), "submit abort abort", "{cause}");
    }
}

#[test]
fn after_a_restart_the_same_submission_is_sent_and_no_progress_is_told_twice() {
    let mut lab = started(UNDER_ARGON, &[], json!({}));
    let replay = |lab: &mut Lab| {
        lab.hear(News::Waiting { session: Some(CHILD), words: "in the queue".into() });
        lab.hear(News::Accepted { session: Some(CHILD), risk: None });
        lab.hear(News::Progress { sequence: 3, words: "half way".into() });
    };
    replay(&mut lab);
    lab.restart_after(30);
    replay(&mut lab);
    assert_eq!((lab.order_kinds(), lab.submissions()[0]), ("submit listen submit".into(), lab.submissions()[1]));
    assert_eq!(["in the queue", "half way"].map(|words| lab.times_told(words)), [1, 1]);
    lab.hear(completed(0.1));
    assert_eq!(lab.result()["outputs"]["delegated"].as_array().unwrap().len(), 1);
}

#[test]
fn a_restart_gives_a_silent_child_no_more_time() {
    let mut lab = started(UNDER_ARGON, &[], json!({}));
    lab.pass(590);
    lab.restart_after(100);
    lab.pass(50);
    assert_eq!(lab.order_kinds(), "submit listen submit");
    lab.pass(15);
    assert_eq!(
        (lab.order_kinds(), &lab.result()["error_code"]),
        ("submit listen submit abort".into(), &json!("timeout"))
    );
}

#[test]
fn a_child_ends_at_its_deadline_even_if_it_has_not_counted_the_time() {
    let mut lab = Lab::new(&[]);
    lab.start(delegated(&lab, anneal(3600), &["grower"], "R5", 600));
    lab.wind(SECOND * 600);
    lab.pass(1);
    assert_eq!(lab.result()["error_code"], "timeout");
}

#[test]
fn a_parent_that_waits_for_a_person_after_an_outage_submits_nothing_but_takes_its_childs_result() {
    let mut lab = started(&format!("{CALL}, {CALL}"), &[], json!({}));
    lab.restart_after(3600);
    lab.hear(completed(0.1));
    lab.pass(5);
    assert_eq!((lab.order_kinds(), lab.views()[0].state), ("submit listen".into(), State::Paused));
    lab.operate(Verb::Resume).unwrap();
    lab.pass(1);
    assert_eq!(lab.order_kinds(), "submit listen submit");
    assert_ne!(lab.submissions()[0].message_id, lab.submissions()[1].message_id);
}

#[test]
fn a_result_that_comes_while_the_outputs_are_restored_does_not_skip_that() {
    let mut lab = started(UNDER_ARGON, &[], json!({}));
    lab.silent = "argon.setpoint";
    lab.restart_after(1);
    lab.hear(completed(0.1));
    lab.pass(2);
    assert_eq!((lab.writes.len(), lab.views().len()), (2, 1));
    let session = lab.views()[0].session_id;
    lab.handle(Input::Written { session, channel: "argon.setpoint".into(), value: 30.0, outcome: Ok(()) });
    lab.pass(1);
    assert_eq!(
        (lab.order_kinds(), lab.times_told("COMPLETED") > 0, lab.views().len()),
        ("submit listen".into(), true, 0)
    );
}

#[test]
fn a_changed_declaration_fails_the_parent_at_the_restart_and_aborts_the_child() {
    let mut lab = started(CALL, &[], json!({}));
    lab.site = delegates::trial(CALL, &[("'R2'", "'R3'")]).unwrap().into();
    lab.restart_after(1);
    assert_eq!((lab.order_kinds(), lab.times_told("no longer allows") > 0), ("submit listen abort".into(), true));
}

#[test]
fn each_round_of_a_loop_or_a_goal_and_each_branch_has_a_child_of_its_own() {
    let goal = format!(
        "{{ steps = [{CALL}], measure = [{{ call = 'read_temperature' }}], seek = {{ method = 'bracket', vary = 'level', \
         from = '0 V', to = '8 V', resolution = '1 V', observe = 'temperature', target = '30 °C', tolerance = '1 °C', \
         budget = {{ rounds = 3, time = '1 h', tokens = 0 }} }} }}"
    );
    for steps in
        [format!("{{ repeat = 3, steps = [{CALL}] }}"), format!("{{ parallel = [[{CALL}], [{CALL}, {CALL}]] }}"), goal]
    {
        let mut lab = started(&steps, &[], json!({}));
        for round in 0..3 {
            lab.handle(Input::Child { bond: lab.orders[round].0.clone(), news: completed(round as f64) });
        }
        let ids: BTreeSet<_> = lab.submissions().iter().map(|it| &it.message_id).collect();
        let outputs = lab.result().get("outputs").unwrap_or(&lab.result()["partial_outputs"]);
        let currents = outputs["delegated"].as_array().unwrap().iter().map(|child| &child["outputs"]["current"]);
        assert_eq!((ids.len(), json!(Vec::from_iter(currents))), (3, json!([0.0, 1.0, 2.0])), "{steps}");
    }
}

#[test]
fn a_child_gets_no_more_time_than_its_parent_has_left_whatever_the_speed() {
    let steps = format!("{{ hold = '2 min' }}, {CALL}");
    let mut lab = started(&steps, &[("speed = 1.0", "speed = 60.0")], json!({"max_duration": "PT5M"}));
    lab.pass(2);
    let payload = &lab.submissions()[0].payload;
    assert_eq!(payload["constraints"]["max_duration"], "PT3M");
    assert_eq!(payload["context"]["x-hcp-delegation"]["deadline"], json!(lab.moment.at + 3 * SECOND));
}

#[test]
fn a_child_that_starts_late_ends_by_its_parents_deadline_and_does_not_start_after_it() {
    let mut lab = Lab::on(example::site(60.0));
    for _ in 0..2 {
        lab.submit("alpha", delegated(&lab, anneal(3600), &["grower"], "R5", 10));
    }
    lab.pass(6);
    lab.operate(Verb::Approve).unwrap();
    assert_eq!(lab.last_of("task_accepted")["constraints"]["max_duration"], "PT4M");
    lab.pass(5);
    assert_eq!(
        (lab.answers(), &lab.result()["error_code"]),
        (vec!["1 accepted".into(), "2 expired".into()], &json!("timeout"))
    );
}

#[test]
fn a_caller_reaches_no_more_risk_through_another_box_than_it_may_have_here() {
    let mut lab = site(CALL, &[("'R2'", "'R4'"), ("max_risk = \"R5\"", "max_risk = 'R3'")]);
    lab.submit("alpha", trial_task());
    lab.submit("beta", delegated(&lab, trial_task(), &["grower"], "R3", 60));
    assert_eq!(lab.answers(), ["1 risk_too_high", "2 risk_too_high"]);
    lab.submit("beta", trial_task());
    let view = lab.views().remove(0);
    assert_eq!(view.plan, ["trial(), which asks the box `prober` for electrical-test at up to R4"]);
    assert_eq!((view.waiting_for, lab.orders.len()), (Some(WaitingFor::Approval), 0));
}

#[test]
fn a_loop_or_a_long_chain_of_boxes_is_rejected() {
    for (task, via, fault) in [
        (reading(), &["box", "b"][..], Some("in a loop: box → b → box")),
        (trial_task(), &["prober"], Some("in a loop: prober → box → prober")),
        (reading(), &["a", "b", "c", "d"], Some("over 3 deep: a → b → c → d → box")),
        (trial_task(), &["a", "b", "c"], Some("over 3 deep: a → b → c → box → prober")),
        (reading(), &["a.b"], Some("isn't a valid id")),
        (reading(), &["a", "b", "c"], None),
    ] {
        let mut lab = site(CALL, &[]);
        lab.submit("alpha", delegated(&lab, task, via, "R5", 60));
        assert_eq!((lab.answers() == ["1 accepted"], lab.orders.len()), (fault.is_none(), 0), "{via:?}");
        assert!(fault.is_none_or(|fault| lab.times_told(fault) == 1), "{}", lab.last_of("task_rejected"));
    }
    let mut lab = site(CALL, &[]);
    lab.submit("alpha", delegated(&lab, trial_task(), &["a", "b"], "R5", 60));
    let lineage = &lab.submissions()[0].payload["context"]["x-hcp-delegation"];
    assert_eq!(
        (&lineage["via"], &lineage["deadline"]),
        (&json!(["a", "b", "box"]), &json!(lab.moment.at + 60 * SECOND))
    );
}

#[test]
fn secret_data_goes_only_over_tls_and_to_a_box_that_is_declared_fit_for_it() {
    for (edit, cause) in [(("amqps:", "amqp:"), "doesn't use TLS"), (("'T4'", "'T2'"), "may be given data up to T2")] {
        let mut lab = site(CALL, &[edit]);
        lab.submit("local", with(trial_task(), json!({"data_classification": "T3"})));
        assert_eq!((lab.answers(), lab.times_told(cause)), (vec!["1 data_classification_unsupported".into()], 1));
    }
}

#[test]
fn nothing_of_a_t4_child_is_told_before_the_release() {
    let mut lab = started(CALL, &[], json!({"data_classification": "T4"}));
    lab.hear(News::Progress { sequence: 3, words: "nightjar".into() });
    lab.hear(ended(State::Failed, Some("nightjar"), json!({"current": "nightjar"})));
    assert_eq!(lab.times_told("nightjar"), 0);
    lab.operate(Verb::Approve).unwrap();
    assert_eq!(lab.result()["partial_outputs"]["delegated"][0]["outputs"]["current"], "nightjar");
}

#[test]
fn a_dry_run_shows_what_it_would_ask_and_delegates_nothing() {
    let lab = started(CALL, &[], json!({"dry_run": true}));
    let (outputs, ask) = (&lab.result()["outputs"], &lab.result()["outputs"]["would_delegate"][0]);
    assert_eq!(
        json!([outputs["risk_level"], outputs["estimated_duration"], ask["box"], ask["inputs"]["steps"][0]["args"]]),
        json!(["R2", "PT1M", "prober", {"voltage": "2 V"}])
    );
    assert!(lab.orders.is_empty() && lab.bonds().is_empty());
}

#[test]
fn a_plan_that_delegates_too_often_is_refused() {
    assert_eq!(
        started(&format!("{{ repeat = 101, steps = [{CALL}] }}"), &[], json!({})).answers(),
        ["1 invalid_input"]
    );
}
