//! The words that the model reads.
//!
//! The chat depends only on the menu, so the model computes it once. A request comes in as comments in its own reply.

use super::PlanError;
use super::decode::{MISSING, PASS, REFUSE};
use super::draft::IGNORE;
use super::menu::{Menu, Offer};
use crate::model::{Role, Turn};
use crate::site::units::Quantity;

/// Words that ask for nothing, whatever the rig.
const SMALL_TALK: [&str; 4] = [
    "Hi there, I hope this isn't a bad time",
    "Sample 12 is loaded and everything is connected",
    "Thanks, you're a lifesaver",
    "Checklist for Tuesday's test",
];

pub fn chat(menu: &Menu) -> Result<Vec<Turn>, PlanError> {
    let mut examples = menu.worked_examples().map_err(|(index, why)| {
        PlanError::Unavailable(format!(
            "the capability's example {} is wrong: {why}; run `labharness check`",
            index + 1
        ))
    })?;
    let spacing = examples.len() / SMALL_TALK.len();
    for (index, words) in SMALL_TALK.into_iter().enumerate().rev() {
        examples.insert(index * spacing + spacing / 2, format!("{}{PASS}\n", comment(words)));
    }
    let turns = [
        (Role::System, instructions(menu)),
        (Role::User, "Translate some examples.".into()),
        (Role::Assistant, examples.concat() + "# end"),
        (Role::User, "Translate the next request in the same way.".into()),
    ];
    Ok(turns.map(|(role, text)| Turn { role, text }).into())
}

pub fn comment(words: &str) -> String {
    format!("# {}\n", words.trim_matches([' ', '.', ':', '-']))
}

pub fn reminder(unused: &Quantity) -> String {
    format!("that also mentions {unused}")
}

pub fn rules(constraints: &[String]) -> String {
    constraints.iter().map(|rule| format!("\nThe lab's rule: {rule}")).collect()
}

fn instructions(menu: &Menu) -> String {
    let skills: String = menu.skills.iter().map(signature).collect();
    let constraints = rules(&menu.constraints);
    format!(
        "You translate lab requests into steps. {}\nThe only steps are:\n{skills}\
         Under each comment, write exactly the steps that it asks for. Write {MISSING} for a value that it doesn't give, \
         {IGNORE}value) for a value that is only background, {PASS} if it asks for no action, \
         and {REFUSE} if it asks for an action or a measurement that none of the steps can do.{constraints}",
        menu.description
    )
}

fn signature(skill: &Offer) -> String {
    let params =
        skill.params.iter().map(|slot| format!("{}{}", if slot.required { "" } else { "optional " }, slot.name));
    format!("{}({}): {}\n", skill.name, params.collect::<Vec<_>>().join(", "), skill.description)
}
