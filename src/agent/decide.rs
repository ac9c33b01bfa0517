//! Asks the model which of a goal's open moves to make. It reaches the model only through the function that it is given.

use crate::model::{Choice, Question, Role, Turn};
use crate::procedure::{Advice, Dilemma};

const INSTRUCTIONS: &str = "You steer a lab experiment to its goal in as few rounds as you can. Take a small step only \
                            when the last reading was nearly on target. Answer with one of the moves.";

/// Each has its facts, its moves and the one to choose. They are of no rig in particular.
const EXAMPLES: [(&str, &[&str], &[&str], &str); 2] = [
    (
        "yield is 80 ± 2 %",
        &["Last round: at 6 bar, yield was 31 % (pressure too low)", "Rounds left: 6"],
        &["edge up, to 7 bar", "go higher, to 9 bar"],
        "go higher, to 9 bar",
    ),
    (
        "level is 40 ± 0.5 mm",
        &["Last round: after adding 3 L, level was 22 mm (short of the target)", "Rounds left: 5"],
        &["close in and add 2 L", "play safe and add 1.2 L"],
        "close in and add 2 L",
    ),
];

pub fn decide<E>(
    dilemma: &Dilemma,
    constraints: &[String],
    ask: impl FnOnce(&Question) -> Result<Choice, E>,
) -> Result<Advice, E> {
    let Choice { index, confidence, tokens } = ask(&question(dilemma, constraints))?;
    Ok(Advice { index, confidence, tokens })
}

fn question(Dilemma { aim, facts, moves }: &Dilemma, constraints: &[String]) -> Question {
    let mut chat =
        vec![Turn { role: Role::System, text: format!("{INSTRUCTIONS}{}", super::prompt::rules(constraints)) }];
    for (aim, facts, moves, chosen) in EXAMPLES {
        chat.extend([situation(aim, facts, moves), Turn { role: Role::Assistant, text: format!("{chosen}.") }]);
    }
    chat.push(situation(aim, facts, moves));
    let options = moves.iter().map(|next| format!("{next}.")).collect();
    Question { chat, reply: String::new(), options, guess: String::new() }
}

fn situation(aim: &str, facts: &[impl AsRef<str>], moves: &[impl AsRef<str>]) -> Turn {
    let facts: String = facts.iter().map(|fact| format!("{}\n", fact.as_ref())).collect();
    // Their own order would give code's choice away, and the model would add nothing.
    let mut moves: Vec<_> = moves.iter().map(AsRef::as_ref).collect();
    moves.sort_unstable();
    Turn { role: Role::User, text: format!("Goal: {aim}\n{facts}Moves: {}", moves.join("; ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prompt_hides_which_move_code_prefers_and_the_answer_keeps_codes_order() {
        let [first, second] = [["go higher", "edge up"], ["edge up", "go higher"]].map(|moves| {
            let dilemma = Dilemma { aim: "a".into(), facts: Vec::new(), moves: moves.map(String::from).into() };
            let mut chat = Vec::new();
            let advice = decide(&dilemma, &[], |question| {
                chat.clone_from(&question.chat);
                let index = question.options.iter().position(|option| option == "edge up.").ok_or(())?;
                Ok::<_, ()>(Choice { index, confidence: 1.0, tokens: 0 })
            });
            (chat, advice.unwrap().index)
        });
        assert_eq!((first.0, first.1, second.1), (second.0, 1, 0));
    }
}
