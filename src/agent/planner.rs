//! The loop of drafting, checking and repairing. It reaches the model only through the function that it is given.

use super::decode::{Ask, decode};
use super::{Call, Menu, PlanError, prompt};

/// How often a draft that fails its check goes back to the model.
const MAX_REPAIRS: usize = 1;

pub fn plan(menu: &Menu, intent: &str, inputs: &serde_json::Value, ask: &mut Ask) -> Result<Vec<Call>, PlanError> {
    let request = menu.read(intent, inputs).map_err(PlanError::Unsupported)?;
    let mut chat = prompt::chat(menu, &request)?;
    let mut draft = decode(menu, &request, &chat, ask)?;
    for _ in 0..MAX_REPAIRS {
        let unused: Vec<_> = draft.unused(&request).collect();
        if unused.is_empty() {
            break;
        }
        chat.extend(prompt::repair(&draft, &unused));
        match decode(menu, &request, &chat, ask) {
            Ok(repaired) => draft = repaired,
            // The quantity that was left out tells the caller more than the reason why the repair failed.
            Err(PlanError::Unsupported(_)) => break,
            Err(unavailable) => return Err(unavailable),
        }
    }
    let unused: Vec<_> = draft.unused(&request).map(|stated| stated.words.as_str()).collect();
    if !unused.is_empty() {
        return Err(PlanError::Unsupported(format!(
            "no step was found for {}; say what it is for, or leave it out if it is only background",
            unused.join(" or ")
        )));
    }
    draft.calls().map_err(PlanError::Unsupported)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::super::menu::tests::{example, oven};
    use super::*;
    use crate::model::{Choice, Question};

    /// Plans with a model that wants to give each of `replies` in turn, and else takes the last option.
    fn plan_with(intent: &str, replies: &[&str]) -> Result<String, PlanError> {
        let calls = plan(&oven(), intent, &Value::Null, &mut |question| {
            let wanted = replies[question.chat.len() / 2 - 1].strip_prefix(&question.reply).unwrap();
            let index = question.options.iter().position(|option| wanted.starts_with(option));
            Ok(Choice { index: index.unwrap_or(question.options.len() - 1), confidence: 1.0, tokens: 0 })
        })?;
        Ok(calls.iter().map(|call| format!("{} {:?}", call.skill, call.args)).collect::<Vec<_>>().join("; "))
    }

    fn refusal(intent: &str, replies: &[&str]) -> String {
        match plan_with(intent, replies) {
            Err(PlanError::Unsupported(why)) => why,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn code_converts_units_and_leaves_out_what_was_not_stated() {
        assert_eq!(
            plan_with("1112 °F for two hours, then stop", &["heat(1112 °F)\nwait(2 h)\noff()\ndone."]).unwrap(),
            r#"heat {"temperature": 600.0}; wait {"duration": 7200.0}; off {}"#
        );
        assert_eq!(
            plan_with("At 600 K/h to 90 °C", &["heat(90 °C, 600 K/h)\ndone."]).unwrap(),
            r#"heat {"temperature": 90.0, "rate": 10.0}"#
        );
    }

    #[test]
    fn a_dropped_quantity_is_repaired() {
        let replies = ["heat(90 °C)\ndone.", "argon(5 sccm)\nheat(90 °C)\ndone."];
        assert!(plan_with("90 °C under 5 sccm argon", &replies).unwrap().starts_with("argon"));
    }

    #[test]
    fn a_quantity_that_stays_unused_is_named_in_the_callers_words() {
        for second in ["heat(90 °C)\ndone.", "impossible."] {
            assert!(refusal("90 °C for ten minutes", &["heat(90 °C)\ndone.", second]).contains("\"ten minutes\""));
        }
    }

    #[test]
    fn a_value_stated_twice_must_be_used_twice() {
        let (intent, once) = ("Wait 5 s, stop, wait 5 s", "wait(5 s)\noff()\ndone.");
        assert!(refusal(intent, &[once, once]).contains("\"5 s\""));
        plan_with(intent, &["wait(5 s)\noff()\nwait(5 s)\ndone."]).unwrap();
    }

    #[test]
    fn one_skill_may_repeat_a_quantity_but_another_may_not_borrow_it() {
        plan_with("Wait 5 s twice", &["wait(5 s)\nwait(5 s)\ndone."]).unwrap();
        let why = refusal("Argon at 5 sccm, then some oxygen", &["argon(5 sccm)\noxygen(5 sccm)\ndone."]);
        assert!(why.contains("oxygen") && why.contains("flow"), "{why}");
    }

    #[test]
    fn a_number_without_a_unit_is_not_replaced_by_another() {
        assert!(refusal("Heat to 75, then 70 °C", &["heat(75 °C)\nheat(70 °C)\ndone."]).contains("temperature"));
    }

    #[test]
    fn a_refusal_part_way_refuses_the_whole_request() {
        assert!(refusal("Wait 5 s and polish it", &["wait(5 s)\nimpossible."]).contains("what follows wait(5 s)"));
    }

    #[test]
    fn a_model_that_never_finishes_is_cut_off() {
        assert!(refusal("Stop", &[&"off()\n".repeat(100)]).contains("steps"));
    }

    #[test]
    fn a_guess_is_a_refusal() {
        let mut unsure = |_: &Question| Ok(Choice { index: 4, confidence: 0.01, tokens: 0 });
        let Err(PlanError::Unsupported(why)) = plan(&oven(), "Hm", &Value::Null, &mut unsure) else { panic!() };
        assert!(why.contains("can't match \"Hm\""), "{why}");
    }

    #[test]
    fn requests_differ_only_in_their_last_turn() {
        let menu = Menu { examples: vec![example("Hold an hour", &["wait(3600 s)"])], ..oven() };
        let chat = |intent| prompt::chat(&menu, &menu.read(intent, &Value::Null).unwrap()).unwrap();
        assert_eq!(chat("Stop")[..3], chat("Wait 5 s")[..3]);
        assert_eq!(chat("Stop")[2].text, "wait(1 h)\ndone.");
    }
}
