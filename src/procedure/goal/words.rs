//! A goal and its decisions in words, for people and for the model.
//!
//! They are made of staff's names and of numbers alone, so no text from a caller or an instrument reaches the model.

use super::{Chooser, Goal, Pursuit};
use crate::analysis::search::{Cause, How, Method, Move, Trial, Verdict};
use crate::site::skill::Miss;

/// All that the model is told of an open decision. It doesn't grow with the rounds.
#[derive(Clone, Debug, PartialEq)]
pub struct Dilemma {
    pub aim: String,
    pub facts: Vec<String>,
    pub moves: Vec<String>,
}

impl Goal {
    /// What an operator approves.
    pub fn terms(&self) -> String {
        let Self { vary, unit, search, budget, .. } = self;
        let [low, high] = search.bounds;
        let range = match search.method {
            Method::Bracket => format!("tries {vary} from {low} to {high} {unit}"),
            Method::Approach { max_total, .. } => {
                format!("adds {vary} of {low} to {high} {unit} a round, up to {max_total} {unit} in all,")
            }
        };
        let require = self.require.as_ref().map(|condition| format!(" and {condition}")).unwrap_or_default();
        let (aim, rounds, time, tokens) = (self.aim(), budget.rounds, budget.time, budget.tokens);
        format!("{range} until {aim}{require}, within {rounds} rounds, {time} and {tokens} tokens")
    }

    fn aim(&self) -> String {
        format!("{} is {} ± {} {}", self.observe, self.search.target, self.search.tolerance, self.observed_unit)
    }

    fn trial(&self, trial: &Trial) -> String {
        let Self { unit, observe, observed_unit, search, .. } = self;
        let reading = match trial.observed {
            Some(observed) => format!("{observe} was {observed} {observed_unit}"),
            None => format!("there was no {observe}"),
        };
        let verdict = match (search.judge(trial), search.method) {
            (Verdict::Met, _) => "on target".into(),
            (Verdict::Doubtful, _) => "not convincing".into(),
            (Verdict::Missed(Miss::TooLow), Method::Bracket) => format!("{} too low", self.vary),
            (Verdict::Missed(Miss::TooHigh), Method::Bracket) => format!("{} too high", self.vary),
            (Verdict::Missed(Miss::TooLow), _) => "short of the target".into(),
            (Verdict::Missed(Miss::TooHigh), _) => "past the target".into(),
        };
        match (trial.value, search.method) {
            (None, _) => format!("{reading} ({verdict})"),
            (Some(value), Method::Bracket) => format!("at {value} {unit}, {reading} ({verdict})"),
            (Some(value), _) => format!("after adding {value} {unit}, {reading} ({verdict})"),
        }
    }

    pub fn show(&self, next: Move) -> String {
        let (how, value) = match next {
            Move::Accept => return "accept".into(),
            Move::MeasureAgain => return "measure again".into(),
            Move::GiveUp { .. } => return "give up".into(),
            Move::Try { how, value } => (how, value),
        };
        let verb = match how {
            How::Start => "start at",
            How::Higher => "go higher, to",
            How::Lower => "go lower, to",
            How::SlightlyHigher => "edge up, to",
            How::SlightlyLower => "edge down, to",
            How::AddSafely => "play safe and add",
            How::AddMost => "close in and add",
            How::AddRest => "finish and add",
        };
        format!("{verb} {value} {}", self.unit)
    }
}

impl Pursuit {
    /// Of the last decision.
    pub fn dilemma(&self) -> Dilemma {
        let (goal, trials) = (&self.goal, self.trials());
        let recent = trials.iter().rev().zip(["Last round", "The round before"]);
        let mut facts: Vec<_> = recent.rev().map(|(trial, when)| format!("{when}: {}", goal.trial(trial))).collect();
        facts.push(format!("Rounds left: {}", goal.budget.rounds.saturating_sub(self.rounds())));
        let moves = self.decisions.last().into_iter().flat_map(|decision| &decision.moves);
        Dilemma { aim: goal.aim(), facts, moves: moves.map(|next| goal.show(*next)).collect() }
    }

    /// The last decision: what was seen, what was chosen and by whom.
    pub fn explain(&self) -> String {
        let (goal, Some(decision)) = (&self.goal, self.decisions.last()) else { return String::new() };
        let when = match self.rounds() {
            0 => "before the first round".into(),
            round => format!("round {round} of at most {}", goal.budget.rounds),
        };
        let seen = decision.trial.map(|trial| format!("{}; ", goal.trial(&trial))).unwrap_or_default();
        let chose = match decision.choice.as_ref().map(|choice| &choice.by).zip(decision.chosen()) {
            Some((Chooser::Model { .. }, next)) => format!("the model chose to {}", goal.show(next)),
            Some((Chooser::Code { because }, next)) => format!("code chose to {}, as {because}", goal.show(next)),
            None => "nothing was chosen".into(),
        };
        format!("{when}: {seen}{chose}")
    }

    /// Why it has been given up, and what might help.
    pub fn failure(&self, cause: Cause) -> String {
        let (Goal { vary, unit, observe, search, budget, .. }, trials) = (&self.goal, self.trials());
        let [low, high] = search.bounds;
        let why = match cause {
            Cause::RangeExhausted => format!("no {vary} from {low} to {high} {unit} is left to try; give other bounds"),
            Cause::Overshot => format!("{observe} is past the target, and nothing can be taken back; start afresh"),
            Cause::TooCoarse => format!("even {low} {unit} more would overshoot; finish it by hand"),
            Cause::BeyondTotal => format!("it would take more {vary} than one goal may add; ask for less at a time"),
            Cause::NoResponse => format!("{observe} didn't follow two rounds in a row; ask the lab to check the rig"),
            Cause::WentBack => format!("{observe} went the wrong way, as if its zero was lost; ask the lab to check"),
            Cause::Unreadable => "two measurements in a row were unconvincing; ask the lab to check the rig".into(),
            Cause::OutOfRounds => format!("its {} rounds are used up; go on from its data", budget.rounds),
            Cause::OutOfTime => format!("another round wouldn't fit in its {}; go on from its data", budget.time),
        };
        let last = trials.last().map(|trial| format!(". In the end, {}", self.goal.trial(trial))).unwrap_or_default();
        format!("the goal that {} wasn't reached: {why}{last}", self.goal.aim())
    }
}
