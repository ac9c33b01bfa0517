//! Runs the agent on a thread of its own, so that planning holds nothing else up.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use uuid::Uuid;

use super::clerk::Event;
use crate::agent::{Agent, Menu};
use crate::hcp::{ReasonCode, Rejection, Task};
use crate::model::Cache;
use crate::procedure::{Advice, Call, Dilemma};
use crate::session::{ADVICE_PATIENCE, Input};
use crate::site::{Site, lookup};

/// The thread, and the model's process with it, ends when this is dropped.
pub struct Planner(mpsc::Sender<(Uuid, Job)>);

enum Job {
    Plan(Box<Task>),
    Advise { decision: usize, dilemma: Dilemma, asked_at: Instant },
}

impl Planner {
    /// Answered with `Input::Planned`.
    pub fn plan(&self, session: Uuid, task: Box<Task>) {
        let _ = self.0.send((session, Job::Plan(task)));
    }

    /// Answered with `Input::Advised`.
    pub fn advise(&self, session: Uuid, decision: usize, dilemma: Dilemma) {
        let _ = self.0.send((session, Job::Advise { decision, dilemma, asked_at: Instant::now() }));
    }
}

pub fn start(site: Arc<Site>, events: mpsc::Sender<Event>) -> std::io::Result<Planner> {
    let (planner, jobs) = mpsc::channel();
    std::thread::Builder::new().name("planner".into()).spawn(move || {
        let new_agent = || Agent::new(Cache::from_env(), site.config.limits.planning_timeout.0);
        let mut agent = new_agent();
        for (session, job) in jobs {
            let task = match job {
                Job::Plan(task) => task,
                Job::Advise { decision, dilemma, asked_at } => {
                    let advice = advise(&mut agent, &dilemma, asked_at);
                    let _ = events.send(Event::Input(Input::Advised { session, decision, advice }));
                    continue;
                }
            };
            let began = Instant::now();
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

fn advise(agent: &mut Agent, dilemma: &Dilemma, asked_at: Instant) -> Result<Advice, String> {
    if asked_at.elapsed() > ADVICE_PATIENCE {
        return Err("the model was busy".into());
    }
    agent.decide(dilemma).map_err(|fault| {
        tracing::warn!("code decides a round alone: {fault}");
        "the model isn't available".into()
    })
}

fn plan(agent: &mut Agent, site: &Site, task: &Task) -> Result<Vec<Call>, Rejection> {
    let capability = lookup("capability", &site.capabilities, &task.capability)
        .map_err(|cause| Rejection::new(ReasonCode::Forbidden, cause))?;
    Ok(agent.plan(&Menu::of(site, capability), &task.intent, &task.inputs)?)
}
