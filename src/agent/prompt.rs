//! The words that the model reads.
//!
//! Everything that depends only on the menu comes first, so the model computes it once and reuses it.

use super::PlanError;
use super::decode::{DONE, Draft, REFUSE};
use super::menu::{Menu, Offer};
use super::request::{Request, Stated};
use crate::model::{Role, Turn};

/// Instructions, the examples as earlier turns, then the request.
pub fn chat(menu: &Menu, request: &Request) -> Result<Vec<Turn>, PlanError> {
    let examples = menu.worked_examples().map_err(|(index, why)| {
        PlanError::Unavailable(format!(
            "the capability's example {} is wrong: {why}; run `labharness check`",
            index + 1
        ))
    })?;
    let mut chat = vec![Turn { role: Role::System, text: instructions(menu) }];
    for (request, draft) in examples {
        chat.extend([Turn { role: Role::User, text: request.text }, reply(&draft)]);
    }
    chat.push(Turn { role: Role::User, text: request.text.clone() });
    Ok(chat)
}

/// The model's plan, and an objection to it.
pub fn repair(draft: &Draft, unused: &[&Stated]) -> [Turn; 2] {
    let unused: Vec<_> = unused.iter().map(|stated| stated.quantity.to_string()).collect();
    let text = format!("That leaves out {}. Write all the steps again, in the right order.", unused.join(" and "));
    [reply(draft), Turn { role: Role::User, text }]
}

fn reply(draft: &Draft) -> Turn {
    Turn { role: Role::Assistant, text: draft.lines() + if draft.is_empty() { REFUSE } else { DONE } }
}

fn instructions(menu: &Menu) -> String {
    let skills: String = menu.skills.iter().map(signature).collect();
    format!(
        "You translate lab requests into steps. {}\nThe only steps are:\n{skills}\
         Write the steps that the request asks for and no others, one per line, in the order they must happen, \
         then \"{DONE}\" If any part of the request needs something else, write \"{REFUSE}\"",
        menu.description
    )
}

fn signature(skill: &Offer) -> String {
    let params =
        skill.params.iter().map(|slot| format!("{}{}", if slot.required { "" } else { "optional " }, slot.name));
    format!("{}({}): {}\n", skill.name, params.collect::<Vec<_>>().join(", "), skill.description)
}
