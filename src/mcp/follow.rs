//! Follows a task for a bounded time, with progress notifications, and reports how it then stands.

use std::collections::VecDeque;
use std::time::Duration;

use rmcp::model::ProgressNotificationParam;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::Context;
use super::tools::{ABORT, STATUS};
use crate::caller::{Error, State, Status, Task};

/// Some clients give up on a call that is silent for long.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// MCP wants each notification's progress above the last, even when only the words have changed.
const NUDGE: f64 = 1e-6;
const MAX_NEWS: usize = 8;
/// For the outputs, and again for the news. A model has to read them.
const MAX_BYTES: usize = 32 << 10;

pub struct Report {
    pub status: Status,
    /// The latest readings, warnings and errors.
    pub news: VecDeque<Value>,
    /// The call started nothing, as it repeated an earlier one.
    pub repeated: bool,
    /// Why the status may be out of date.
    pub trouble: Option<String>,
}

/// Ends at the task's end, at `until`, or when the call is cancelled. None of these does anything to the task.
pub async fn follow(mut task: Task, until: Instant, context: &Context) -> Result<Report, Error> {
    let (mut news, mut said, mut progress, mut due) = (VecDeque::new(), String::new(), -NUDGE, Instant::now());
    loop {
        tokio::select! {
            // What is stored already comes first, so that even a call that doesn't wait has the news.
            biased;
            () = context.ct.cancelled() => break,
            update = task.next() => match update? {
                None => break,
                Some(update) if matches!(update.kind(), "intermediate_result" | "warning" | "error") => {
                    let data = Some(update.data()).filter(|data| data.to_string().len() <= MAX_BYTES / MAX_NEWS);
                    news.push_back(json!({"kind": update.kind(), "at": update.timestamp(), "data": data}));
                    news.drain(..news.len().saturating_sub(MAX_NEWS));
                }
                Some(_) => {}
            },
            () = sleep_until(until) => break,
            () = sleep_until(due) => {}
        }
        let status = task.status()?;
        let (words, percent) = (in_words(&status), status.percent.unwrap_or(0.0));
        if words != said || percent > progress || Instant::now() >= due {
            (said, progress, due) = (words, percent.max(progress + NUDGE), Instant::now() + HEARTBEAT);
            if let Some(token) = context.meta.get_progress_token() {
                let notice = ProgressNotificationParam::new(token, progress).with_total(progress.max(100.0));
                // A client that has gone is noticed where its input ends.
                let _ = context.peer.notify_progress(notice.with_message(&said)).await;
            }
        }
    }
    Ok(Report { status: task.status()?, news, repeated: false, trouble: None })
}

fn in_words(status: &Status) -> String {
    match &status.message {
        Some(message) => format!("{}: {message:.500}", status.state),
        None => status.state.to_string(),
    }
}

/// A task's line in a list, and the head of its report.
pub fn summary(status: &Status) -> Value {
    let message = status.outcome.as_ref().and_then(|it| it.message.as_ref()).or(status.message.as_ref());
    json!({
        "handle": status.handle, "capability": status.capability, "submitted": status.since,
        "session_id": status.session_id, "state": status.state, "ended": status.outcome.is_some(),
        "waiting_for": status.waiting_for, "percent": status.percent,
        "message": message.map(|message| format!("{message:.2000}")),
    })
}

impl Report {
    pub fn into_json(self) -> Value {
        let (mut report, mut notes) = (summary(&self.status), Vec::new());
        if self.repeated {
            report["repeated"] = true.into();
            notes.push(
                "This is an earlier call's task, and no other was started. A new request_id runs it again.".into(),
            );
        }
        match self.status.outcome {
            Some(mut outcome) => {
                let omitted = cut_to_size(&mut outcome.outputs);
                if !omitted.is_empty() {
                    let omitted = omitted.join(", ");
                    notes
                        .push(format!("Too large to show: {omitted:.500}. `labharness watch` gives the whole result."));
                }
                (report["code"], report["suggestion"]) = (outcome.code.into(), outcome.payload["suggestion"].clone());
                (report["outputs"], report["artifacts"]) = (outcome.outputs, json!(outcome.artifacts));
                report["execution_summary"] = outcome.payload["execution_summary"].clone();
            }
            None => {
                report["news"] = Value::from_iter(self.news);
                if self.status.waiting_for.is_some() || self.status.state == State::Paused {
                    notes.push("It waits on the lab. Nobody can approve or resume it from here.".into());
                }
                notes.push(format!("It goes on. Follow it with `{STATUS}`, or stop it with `{ABORT}`."));
                notes.extend(self.trouble.map(|cause| format!("This may be out of date: {cause}.")));
            }
        }
        report["note"] = (!notes.is_empty()).then(|| notes.join(" ")).into();
        report.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        report
    }
}

/// Removes the largest outputs until the rest are small enough, and names them.
fn cut_to_size(outputs: &mut Value) -> Vec<String> {
    let Some(fields) = outputs.as_object_mut() else { return Vec::new() };
    let mut sizes: Vec<_> = fields.iter().map(|(name, it)| (name.len() + it.to_string().len(), name.clone())).collect();
    sizes.sort();
    let mut total = 0;
    let kept = sizes.iter().take_while(|(size, _)| {
        total += size;
        total <= MAX_BYTES
    });
    let omitted: Vec<_> = sizes.split_off(kept.count()).into_iter().map(|(_, name)| name).collect();
    omitted.iter().for_each(|name| _ = fields.shift_remove(name));
    omitted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bulky_outputs_are_left_out() {
        let mut outputs = json!({"readings": vec![1.5; MAX_BYTES], "layer_count": 1});
        assert_eq!((cut_to_size(&mut outputs), outputs), (vec!["readings".into()], json!({"layer_count": 1})));
    }
}
