//! A new local task, in two moves. The preview's steps stay here, so what runs is what was shown, and it runs once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::door::{Operator, Sent};
use super::fault::{Outcome, reply};
use super::logins::Login;
use super::{Console, lock};
use crate::console::Request;
use crate::hcp::DataClass;
use crate::session::Outlook;

const PREVIEW_LASTS: Duration = Duration::from_secs(900);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    capability: String,
    intent: String,
    #[serde(default)]
    inputs: Map<String, Value>,
    #[serde(default)]
    data_class: DataClass,
}

impl Draft {
    fn task(&self, constraints: Value) -> Map<String, Value> {
        let Self { capability, intent, inputs, .. } = self;
        let fields = [("capability", json!(capability)), ("intent", json!(intent)), ("inputs", json!(inputs))];
        fields.into_iter().chain([("constraints", constraints)]).map(|(key, value)| (key.into(), value)).collect()
    }
}

pub struct Preview {
    id: Uuid,
    at: Instant,
    /// With its steps spelled out, so that the model isn't asked again.
    draft: Draft,
}

pub async fn preview(
    State(console): State<Arc<Console>>,
    Operator(login): Operator,
    Sent(draft): Sent<Draft>,
) -> Outcome {
    let own = console.clone();
    console.lanes.previews.run(move || rehearse(&own, &login, draft)).await
}

fn rehearse(console: &Console, login: &Login, mut draft: Draft) -> Outcome {
    // T3 is sealed just as T4 is, but its plan needn't wait to be released to the operator who wrote it.
    let task = draft.task(json!({"dry_run": true, "data_classification": draft.data_class.min(DataClass::T3)}));
    let outputs = console.ask_as(login, Request::Try { task })?["outputs"].take();
    let Outlook { plan, takes_s } = Outlook::of(&console.site, &outputs["steps"])?;
    draft.inputs.insert("steps".into(), outputs["steps"].clone());
    let id = Uuid::new_v4();
    *lock(&login.preview) = Some(Preview { id, at: Instant::now(), draft });
    Ok(reply(json!({
        "preview": id, "plan": plan, "risk": outputs["risk_level"],
        "needs_approval": outputs["requires_approval"], "estimated_s": takes_s,
    })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    preview: Uuid,
}

pub async fn submit(
    State(console): State<Arc<Console>>,
    Operator(login): Operator,
    Sent(choice): Sent<Choice>,
) -> Outcome {
    let own = console.clone();
    let work = move || {
        let preview = lock(&login.preview).take_if(|it| it.id == choice.preview && it.at.elapsed() < PREVIEW_LASTS);
        let gone = || "that preview has been submitted or replaced, or is too old; preview the task again".to_owned();
        let Preview { draft, .. } = preview.ok_or_else(gone)?;
        let task = draft.task(json!({"data_classification": draft.data_class}));
        own.ask_as(&login, Request::Submit { task }).map(reply)
    };
    console.lanes.controls.run(work).await
}
