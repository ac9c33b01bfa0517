//! The record of one goal's decisions. It is the search's whole state, its checkpoint and its trace.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::Goal;
use crate::analysis::search::{Cause, Method, Move, Trial};
use crate::site::units::Time;

/// Below this, the model is more likely to have wanted something else than the move that it named.
const MIN_CONFIDENCE: f32 = 0.5;
/// The share of a budget from which the caller is warned.
const RUNNING_LOW: f64 = 0.75;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pursuit {
    pub goal: Goal,
    /// One before the first round, and one after each.
    pub decisions: Vec<Decision>,
    /// How often the task had been interrupted by the last decision.
    interruptions: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    /// Process time since the task was accepted.
    pub observed_s: f64,
    /// A bracket has none before its first round.
    pub trial: Option<Trial>,
    /// The best first, by code's reckoning.
    pub moves: Vec<Move>,
    pub choice: Option<Choice>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub index: usize,
    #[serde(flatten)]
    pub by: Chooser,
    pub tokens: usize,
    pub decided_s: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "snake_case")]
pub enum Chooser {
    Model { confidence: f32 },
    Code { because: String },
}

/// What the model makes of a dilemma.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Advice {
    pub index: usize,
    pub confidence: f32,
    pub tokens: usize,
}

impl Decision {
    pub fn chosen(&self) -> Option<Move> {
        self.moves.get(self.choice.as_ref()?.index).copied()
    }
}

impl Pursuit {
    pub fn new(goal: Goal) -> Self {
        Self { goal, decisions: Vec::new(), interruptions: 0 }
    }

    /// The moves that have been chosen.
    pub fn course(&self) -> impl Iterator<Item = Move> {
        self.decisions.iter().map_while(Decision::chosen)
    }

    pub fn is_over(&self) -> bool {
        self.course().any(Move::is_final)
    }

    pub fn is_deciding(&self) -> bool {
        self.decisions.last().is_some_and(|decision| decision.choice.is_none())
    }

    /// The rounds that have been completed.
    pub fn rounds(&self) -> usize {
        self.decisions.len().saturating_sub(1)
    }

    pub fn trials(&self) -> Vec<Trial> {
        self.decisions.iter().filter_map(|decision| decision.trial).collect()
    }

    /// Opens a decision on the task's outputs. Only numbers are taken from them.
    pub fn observe(&mut self, outputs: &Map<String, Json>, now_s: f64, interruptions: usize) {
        let number = |name: &str| outputs.get(name).and_then(Json::as_f64);
        let is_blind = self.decisions.is_empty() && self.goal.search.method == Method::Bracket;
        let trial = (!is_blind).then(|| Trial {
            value: self.course().last().and_then(Move::value),
            observed: number(&self.goal.observe),
            is_sound: self.goal.require.as_ref().is_none_or(|condition| condition.holds(number) == Ok(true)),
            was_interrupted: !self.decisions.is_empty() && interruptions > self.interruptions,
        });
        self.interruptions = interruptions;
        self.open(trial, now_s);
    }

    fn open(&mut self, trial: Option<Trial>, observed_s: f64) {
        self.decisions.push(Decision { observed_s, trial, moves: Vec::new(), choice: None });
        let Goal { search, budget, .. } = &self.goal;
        let mut moves = search.moves(&self.trials(), budget.rounds.saturating_sub(self.rounds()));
        // The quickest round is the fair guide, since another may have waited all night for a person.
        let needed_s = self.rounds_s().sum::<f64>() + self.rounds_s().reduce(f64::min).unwrap_or(0.0);
        if !moves[0].is_final() && needed_s > budget.time.0.as_secs_f64() {
            moves = vec![Move::GiveUp { cause: Cause::OutOfTime }];
        }
        self.decisions.last_mut().into_iter().for_each(|decision| decision.moves = moves.clone());
    }

    /// Why the open decision isn't one for the model, if it isn't.
    pub fn reason_not_to_ask(&self) -> Option<&'static str> {
        let needed = self.tokens().fold(0, usize::saturating_add).saturating_add(self.tokens().max().unwrap_or(0));
        match self.decisions.last() {
            Some(decision) if decision.moves.len() == 1 => Some("no other move is open"),
            _ => (needed >= self.goal.budget.tokens).then_some("the budget leaves the model no tokens"),
        }
    }

    /// Closes the open decision: with the model's advice if that is usable, and else with code's first choice.
    pub fn choose(&mut self, advice: Result<Advice, String>, decided_s: f64) -> Option<Move> {
        let decision = self.decisions.last_mut().filter(|decision| decision.choice.is_none())?;
        let (tokens, code) =
            (advice.as_ref().map_or(0, |advice| advice.tokens), |because| (0, Chooser::Code { because }));
        let (index, by) = match advice {
            Ok(Advice { index, .. }) if index >= decision.moves.len() => code("the model named no open move".into()),
            Ok(Advice { index, confidence, .. }) if confidence >= MIN_CONFIDENCE => {
                (index, Chooser::Model { confidence })
            }
            Ok(_) => code("the model was unsure".into()),
            Err(because) => code(because),
        };
        decision.choice = Some(Choice { index, by, tokens, decided_s });
        decision.chosen()
    }

    /// A warning for each budget that has begun to run low with the last decision.
    pub fn warnings(&self) -> Vec<String> {
        let (before, rounds) = (self.up_to(self.rounds()).running_low(), self.rounds());
        let budget = self.goal.budget;
        let spent = [
            format!("{rounds} of its {} rounds", budget.rounds),
            format!("{} of its {}", Time::seconds(self.rounds_s().sum::<f64>() as u64), budget.time),
            format!("{} of its {} tokens", self.tokens().fold(0, usize::saturating_add), budget.tokens),
        ];
        let is_news = self.running_low().into_iter().zip(before).map(|(is_low, was_low)| is_low && !was_low);
        let news = spent.into_iter().zip(is_news).filter(|(_, is_news)| *is_news);
        news.map(|(spent, _)| format!("the goal's budget is running low: it has used {spent}")).collect()
    }

    /// For rounds, time and tokens: whether one more of the dearest so far would use up most of the budget.
    fn running_low(&self) -> [bool; 3] {
        fn is_low(costs: impl Iterator<Item = f64>, budget: f64) -> bool {
            let (sum, dearest) = costs.fold((0.0, 0.0_f64), |(sum, dearest), cost| (sum + cost, dearest.max(cost)));
            sum > 0.0 && sum + dearest >= RUNNING_LOW * budget
        }
        let budget = self.goal.budget;
        [
            !self.decisions.is_empty() && self.decisions.len() as f64 >= RUNNING_LOW * budget.rounds as f64,
            is_low(self.rounds_s(), budget.time.0.as_secs_f64()),
            is_low(self.tokens().map(|tokens| tokens as f64), budget.tokens as f64),
        ]
    }

    /// How long each round took, apart from the wait for its decision.
    fn rounds_s(&self) -> impl Iterator<Item = f64> {
        let took_s = |[before, after]: &[Decision; 2]| Some(after.observed_s - before.choice.as_ref()?.decided_s);
        self.decisions.array_windows().filter_map(took_s)
    }

    fn tokens(&self) -> impl Iterator<Item = usize> {
        self.decisions.iter().filter_map(|decision| Some(decision.choice.as_ref()?.tokens))
    }

    /// As it stood after this many decisions.
    pub fn up_to(&self, decisions: usize) -> Self {
        Self { decisions: self.decisions[..decisions].into(), ..self.clone() }
    }

    /// Works every decision out again from the recorded observations, and names the first that differs.
    pub fn replay(&self) -> Result<(), String> {
        self.goal.search.check()?;
        let mut again = Self::new(self.goal.clone());
        for (round, recorded) in self.decisions.iter().enumerate() {
            let differs = |how: String| Err(format!("the decision after round {round} doesn't replay: {how}"));
            if again.is_over() || again.is_deciding() {
                return differs("no round was decided on before it".into());
            }
            if recorded.trial.and_then(|trial| trial.value) != again.course().last().and_then(Move::value) {
                return differs("the value that was tried isn't the one that was chosen".into());
            }
            again.open(recorded.trial, recorded.observed_s);
            if again.decisions[round].moves != recorded.moves {
                return differs(format!("its observations allow {}", json!(again.decisions[round].moves)));
            }
            match &recorded.choice {
                Some(Choice { index: 1.., by: Chooser::Code { .. }, .. }) => {
                    return differs("code would have chosen the first move".into());
                }
                Some(_) if recorded.chosen().is_none() => return differs("the choice isn't one of its moves".into()),
                choice => again.decisions[round].choice.clone_from(choice),
            }
        }
        Ok(())
    }

    /// For the task's result.
    pub fn report(&self) -> Json {
        let Goal { step, vary, unit, observe, observed_unit, search, .. } = &self.goal;
        let is_reached = self.course().last() == Some(Move::Accept);
        let round = |(round, decision): (usize, &Decision)| {
            decision.trial.map(|trial| json!({"round": round, "value": trial.value, "observed": trial.observed}))
        };
        let unfinished =
            self.decisions.last().and_then(Decision::chosen).and_then(Move::value).map(
                |value| json!({"round": self.decisions.len(), "value": value, "observed": null, "unfinished": true}),
            );
        json!({
            "step": step + 1, "reached": is_reached, "value": search.outcome(&self.trials()).filter(|_| is_reached),
            "varied": vary, "unit": unit, "observed": observe, "observed_unit": observed_unit,
            "rounds": self.decisions.iter().enumerate().filter_map(round).chain(unfinished).collect::<Vec<_>>(),
        })
    }
}
