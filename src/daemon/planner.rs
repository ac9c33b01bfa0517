//! Runs the agent on a thread of its own, so that planning holds nothing else up.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use uuid::Uuid;

use super::clerk::Event;
use crate::agent::{Agent, Menu};
use crate::hcp::{ReasonCode, Rejection, Task};
use crate::model::Cache;
use crate::procedure::Call;
use crate::session::Input;
use crate::site::{Site, lookup};

/// The thread, and the model's process with it, ends when this is dropped.
pub struct Planner(mpsc::Sender<(Uuid, Box<Task>)>);

impl Planner {
    /// Answered with `Input::Planned`.
    pub fn plan(&self, session: Uuid, task: Box<Task>) {
        let _ = self.0.send((session, task));
    }
}

pub fn start(site: Arc<Site>, events: mpsc::Sender<Event>) -> std::io::Result<Planner> {
    let (planner, tasks) = mpsc::channel::<(Uuid, Box<Task>)>();
    std::thread::Builder::new().name("planner".into()).spawn(move || {
        let new_agent = || Agent::new(Cache::from_env(), site.config.limits.planning_timeout.0);
        let mut agent = new_agent();
        for (session, task) in tasks {
            let began = std::time::Instant::now();
            // If one request's words break the agent, only that request is lost.
            let plan = catch_unwind(AssertUnwindSafe(|| plan(&mut agent, &site, &task))).unwrap_or_else(|_| {
                agent = new_agent();
                Err(Rejection::new(ReasonCode::ResourceUnavailable, "the agent failed on this request"))
            });
            match &plan {
                Err(Rejection { reason_code: ReasonCode::ResourceUnavailable, reason_message, .. }) => {
                    tracing::warn!("can't plan: {reason_message}")
                }
                _ => tracing::info!(%session, "planning took {:.1} s", began.elapsed().as_secs_f64()),
            }
            let _ = events.send(Event::Input(Input::Planned { session, plan }));
        }
    })?;
    Ok(Planner(planner))
}

fn plan(agent: &mut Agent, site: &Site, task: &Task) -> Result<Vec<Call>, Rejection> {
    let capability = lookup("capability", &site.capabilities, &task.capability)
        .map_err(|cause| Rejection::new(ReasonCode::Forbidden, cause))?;
    Ok(agent.plan(&Menu::of(site, capability), &task.intent, &task.inputs)?)
}
