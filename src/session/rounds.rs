//! Decides a goal's rounds. Each decision is stored, together with the event that explains it, before anything follows from it.

use std::time::Duration;

use serde_json::{Value, json};

use super::Turn;
use super::effects::Action;
use super::record::{Phase, Session};
use crate::gate;
use crate::hcp::ErrorCode;
use crate::procedure::{Advice, Chooser, Move, Pursuit};
use crate::site::units::Time;

/// Real time for which the rig stands waiting for the model, which may be busy with another task's plan.
pub const ADVICE_PATIENCE: Duration = Duration::from_secs(60);
const TRACE: &str = "rounds.json";

impl Session {
    /// The run stands at a decision of the program's goal with this index.
    pub fn decide(&mut self, goal: usize, turn: &mut Turn) {
        let (now_s, Some(assessment)) = (self.process_s(turn), &self.brief.assessment) else { return };
        let pursuits = &mut self.brief.pursuits;
        if pursuits.len() == goal {
            pursuits.push(Pursuit::new(assessment.program.goals[goal].clone()));
        }
        let pursuit = &mut pursuits[goal];
        if !pursuit.is_deciding() {
            pursuit.observe(&self.progress.run.outputs, now_s, self.progress.interruptions.len());
            (self.brief_changed, self.progress_changed) = (true, true);
        }
        match (pursuit.reason_not_to_ask(), self.working.asked_at) {
            (Some(reason), _) => self.choose(Err(reason.into()), turn),
            (None, None) => {
                let dilemma = pursuit.dilemma();
                self.working.asked_at = Some(self.progress.elapsed);
                turn.effects.actions.push(Action::Advise {
                    session: self.brief.id,
                    decision: self.decisions(),
                    dilemma,
                });
            }
            (None, Some(asked_at)) if self.progress.elapsed > asked_at + ADVICE_PATIENCE => {
                self.choose(Err(format!("the model didn't answer within {}", Time(ADVICE_PATIENCE))), turn)
            }
            (None, Some(_)) => {}
        }
    }

    /// Advice that comes after its decision has been taken is dropped.
    pub fn advised(&mut self, decision: usize, advice: Result<Advice, String>, turn: &mut Turn) {
        if matches!(self.progress.phase, Phase::Working | Phase::Paused(_))
            && self.working.asked_at.is_some()
            && decision == self.decisions()
        {
            if advice.is_ok() {
                self.note_model(turn);
            }
            self.choose(advice, turn);
        }
    }

    fn choose(&mut self, advice: Result<Advice, String>, turn: &mut Turn) {
        let now_s = self.process_s(turn);
        let Some(pursuit) = self.brief.pursuits.last_mut() else { return };
        let (Some(next), pursuit) = (pursuit.choose(advice, now_s), pursuit.clone()) else { return };
        (self.working.asked_at, self.brief_changed) = (None, true);
        self.announce(&pursuit, next, turn);
        if let Move::GiveUp { cause } = next {
            return self.fail(ErrorCode::ExecutionError, pursuit.failure(cause), turn);
        }
        let Some(assessment) = &mut self.brief.assessment else { return };
        match gate::steer(turn.site, assessment, &self.brief.pursuits) {
            Ok(program) => assessment.program = program,
            Err(fault) => {
                return self.fail(ErrorCode::SafetyViolation, format!("the goal can't go on: {fault}"), turn);
            }
        }
        let (goal, run) = (&pursuit.goal, &mut self.progress.run);
        if next == Move::Accept {
            run.outputs.insert(goal.vary.clone(), json!(goal.search.outcome(&pursuit.trials())));
        } else {
            // A round whose reading is skipped mustn't be judged by the one before.
            goal.judged_by().for_each(|name| _ = run.outputs.shift_remove(name));
        }
        run.decided();
        if pursuit.rounds() > 0 {
            self.checkpoint(format!("{} rounds of step {} are done", pursuit.rounds(), goal.step + 1), turn);
        }
        self.work(Duration::ZERO, turn);
    }

    fn announce(&mut self, pursuit: &Pursuit, next: Move, turn: &mut Turn) {
        let Some(decision) = pursuit.decisions.last() else { return };
        let details = json!({"step": pursuit.goal.step + 1, "round": pursuit.rounds(), "decision": decision});
        let by = match decision.choice.as_ref().map(|choice| &choice.by) {
            Some(Chooser::Model { .. }) => "model",
            _ => "daemon",
        };
        self.audit("decided", by, json!({"round": pursuit.rounds(), "chosen": next}), turn);
        if next != Move::Accept {
            pursuit.warnings().into_iter().for_each(|warning| self.warn("budget_low", warning, turn));
        }
        self.log(pursuit.explain(), details, turn);
    }

    /// How many have been opened, over all of its goals.
    fn decisions(&self) -> usize {
        self.brief.pursuits.iter().map(|pursuit| pursuit.decisions.len()).sum()
    }

    /// What the goals of one step of the plan may do, and how far they have come. Empty if it has none.
    pub fn goals_of(&self, step: usize) -> String {
        let goals = self.brief.assessment.iter().flat_map(|assessment| assessment.program.goals.iter().enumerate());
        let under_way = |pursuit: &Pursuit| {
            let next = pursuit.course().last().filter(|_| !pursuit.is_over())?;
            Some(format!(" (round {}: {})", pursuit.course().count(), pursuit.goal.show(next)))
        };
        goals
            .filter(|(_, goal)| goal.step == step)
            .map(|(index, goal)| {
                let round = self.brief.pursuits.get(index).and_then(under_way);
                format!(", which {}{}", goal.terms(), round.unwrap_or_default())
            })
            .collect()
    }

    /// The result's `goals`, once any has begun.
    pub fn goal_reports(&self) -> Option<(String, Value)> {
        let pursuits = &self.brief.pursuits;
        (!pursuits.is_empty()).then(|| ("goals".into(), pursuits.iter().map(Pursuit::report).collect()))
    }

    pub fn file_trace(&self, turn: &mut Turn) {
        if !self.brief.pursuits.is_empty() {
            self.file(TRACE.into(), format!("{:#}\n", json!(self.brief.pursuits)), turn);
        }
    }
}
