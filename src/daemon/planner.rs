//! Runs the agent on a thread of its own, so that planning holds nothing else up.

use std::sync::{Arc, mpsc};

use uuid::Uuid;

use super::clerk::Event;
use crate::agent::{Agent, Menu};
use crate::hcp::{ReasonCode, Rejection, Task};
use crate::model::Cache;
use crate::session::Input;
use crate::site::{Site, lookup};

pub type Planner = mpsc::Sender<(Uuid, Box<Task>)>;

/// The thread, and the model's process with it, ends when the sender is dropped.
pub fn start(site: Arc<Site>, events: mpsc::Sender<Event>) -> std::io::Result<Planner> {
    let (planner, tasks): (Planner, _) = mpsc::channel();
    std::thread::Builder::new().name("planner".into()).spawn(move || {
        let mut agent = Agent::new(Cache::from_env(), site.config.limits.planning_timeout.0);
        for (session, task) in tasks {
            let began = std::time::Instant::now();
            let capability = lookup("capability", &site.capabilities, &task.capability)
                .map_err(|cause| Rejection::new(ReasonCode::Forbidden, cause));
            let plan = capability
                .and_then(|capability| Ok(agent.plan(&Menu::of(&site, capability), &task.intent, &task.inputs)?));
            match &plan {
                Err(Rejection { reason_code: ReasonCode::ResourceUnavailable, reason_message, .. }) => {
                    tracing::warn!("can't plan: {reason_message}")
                }
                _ => tracing::info!(%session, "planning took {:.1} s", began.elapsed().as_secs_f64()),
            }
            let _ = events.send(Event::Input(Input::Planned { session, plan }));
        }
    })?;
    Ok(planner)
}
