//! A task's calls on tools. What comes back is passed to the caller as data, and goes nowhere else.

use serde_json::{Value, json};

use super::Turn;
use super::effects::{Action, ToolRequest};
use super::record::{Phase, Session};
use crate::hcp::{ErrorCode, Event};
use crate::procedure::ToolCall;
use crate::site::tools::OUTPUT;

impl Session {
    /// For the call that is operation `op` of its program.
    pub fn call_tool(&self, call: &ToolCall, op: usize, turn: &mut Turn) -> Action {
        self.audit("tool_called", &self.brief.caller, json!({"server": call.server, "tool": call.tool}), turn);
        let request = ToolRequest {
            server: call.server.clone(),
            tool: call.tool.clone(),
            arguments: call.arguments(&self.readings().collect::<Vec<_>>()),
            timeout: call.terms(turn.site).timeout,
            owner: (self.brief.caller.clone(), self.data_class()),
        };
        Action::CallTool { session: self.brief.id, op, request }
    }

    pub fn tool_answered(&mut self, op: usize, outcome: Result<Value, String>, turn: &mut Turn) {
        let (Phase::Working | Phase::Paused(_), Some(assessment)) = (&self.progress.phase, &self.brief.assessment)
        else {
            return;
        };
        let Some(call) = self.progress.run.awaited_call(&assessment.program, op) else { return };
        let skill = call.skill.clone();
        match outcome {
            Ok(result) => {
                let data = json!({OUTPUT: {&skill: result}});
                self.progress.run.tool_answered(call, op, result);
                self.emit(Event::IntermediateResult { result_type: skill, data, is_partial: true }, turn);
                self.progress_changed = true;
                self.work(std::time::Duration::ZERO, turn);
            }
            Err(fault) => self.fail(ErrorCode::ExecutionError, format!("the tool {skill} failed: {fault}"), turn),
        }
    }
}
