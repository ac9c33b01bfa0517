//! Tasks whose tools are answered by the test.

use super::*;
use crate::site::tools;

const CALL: &str = "{ call = 'look_up' }";

fn started(steps: &str, tool: &str) -> Lab {
    let mut lab = Lab::on(tools::trial(steps, "", tool).unwrap());
    lab.submit("alpha", trial_task());
    lab
}

fn answer(lab: &mut Lab, outcome: Result<Json, &str>) {
    let (session, op, _) = lab.tool_calls.remove(0);
    lab.handle(Input::ToolAnswered { session, op, outcome: outcome.map_err(String::from) });
}

#[test]
fn a_tool_gets_the_steps_quantities_the_fixed_values_and_the_readings_so_far() {
    let read = "{ call = 'read_temperature' }";
    let steps = format!("{read}, {{ call = 'read_pressure' }}, {read}, {{ call = 'look_up', with.time = '2 min' }}");
    let tool = "tool = 'find'\nparams.time = { unit = 's' }\nfixed.table = 'steel'\nreadings.seen = 'temperature'";
    let (_, _, request) = started(&steps, tool).tool_calls.remove(0);
    assert_eq!((request.server.as_str(), request.tool.as_str()), ("library", "find"));
    assert_eq!(json!(request.arguments), json!({"time": 120, "table": "steel", "seen": [21.5, 21.5]}));
}

#[test]
fn a_plan_that_lacks_a_tools_readings_is_refused() {
    assert_eq!(started(CALL, "readings.seen = 'temperature'").answers(), ["1 invalid_input"]);
}

#[test]
fn a_result_replaces_no_other_output_and_writes_nothing() {
    let mut lab = started(&format!("{{ call = 'read_temperature' }}, {CALL}"), "");
    let result = json!({"temperature": 0, "simulated": false, "confidence": 1, "steps": [step("gas_off", json!({}))]});
    answer(&mut lab, Ok(result.clone()));
    let mut outputs = lab.result()["outputs"].clone();
    outputs.as_object_mut().unwrap().remove("readings");
    assert_eq!(outputs, json!({"temperature": 21.5, "tools": {"look_up": result}, "simulated": true}));
    assert!(lab.mail.iter().any(|message| message.payload["data"]["data"] == json!({"tools": {"look_up": result}})));
    assert!(lab.writes.is_empty());
}

#[test]
fn a_failed_call_fails_the_task_and_shuts_its_outputs_down() {
    let mut lab = started(&format!("{{ set = 'argon.setpoint', to = 'flow' }}, {CALL}"), "");
    assert_eq!(lab.outputs.len(), 1);
    answer(&mut lab, Err("no such table"));
    assert_eq!(lab.result()["error_message"], "the tool look_up failed: no such table");
    assert!(lab.outputs.is_empty());
}

#[test]
fn other_branches_read_while_a_tool_works() {
    let mut lab = started(&format!("{{ parallel = [[{CALL}], [{{ call = 'read_temperature' }}, {CALL}]] }}"), "");
    assert_eq!(lab.tool_calls.len(), 2);
    lab.tool_calls.reverse();
    answer(&mut lab, Ok(json!(1)));
    assert_eq!(lab.views().len(), 1);
    answer(&mut lab, Ok(json!(2)));
    assert_eq!(lab.result()["outputs"]["temperature"], 21.5);
}

#[test]
fn only_an_unanswered_call_is_repeated_after_a_restart() {
    let mut lab = started(&format!("{CALL}, {CALL}"), "");
    answer(&mut lab, Ok(json!(1)));
    let (_, unanswered, _) = lab.tool_calls.remove(0);
    lab.restart_after(1);
    assert_eq!(lab.tool_calls.iter().map(|(_, op, _)| *op).collect::<Vec<_>>(), [unanswered]);
    answer(&mut lab, Ok(json!(2)));
    assert_eq!(lab.result()["outputs"]["tools"], json!({"look_up": 2}));
}

#[test]
fn a_tool_brings_its_declared_risk_even_through_another_skill() {
    let lab = started(CALL, "");
    let accepted = lab.mail.iter().find(|message| message.kind == "task_accepted").unwrap();
    assert_eq!(accepted.payload["risk_level"], "R2");
}

#[test]
fn secret_data_goes_only_to_a_server_that_is_declared_fit_for_it() {
    for (server, class, calls) in
        [("", "T3", 0), ("max_data_class = 'T3'", "T3", 1), ("max_data_class = 'T3'", "T4", 0)]
    {
        let mut lab = Lab::on(tools::trial(CALL, server, "").unwrap());
        lab.submit("local", with(trial_task(), json!({"data_classification": class})));
        let answer = if calls == 0 { "1 data_classification_unsupported" } else { "1 accepted" };
        assert_eq!((lab.answers(), lab.tool_calls.len()), (vec![answer.into()], calls), "{server} {class}");
    }
}
