//! Runs the agent on a thread of its own, so that planning holds nothing else up.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::clerk::Event;
use crate::agent::{Agent, Menu, PlanError, Planning};
use crate::hcp::{ReasonCode, Rejection, Task};
use crate::procedure::{Advice, Dilemma};
use crate::session::{ADVICE_PATIENCE, Input};
use crate::site::{Site, lookup};

/// The thread, and the model's process with it, ends when this is dropped.
pub struct Planner {
    jobs: mpsc::Sender<(Uuid, Job)>,
    has_model: Arc<AtomicBool>,
}

const MODEL_CHECKED_EVERY: Duration = Duration::from_secs(5);

enum Job {
    Plan(Box<Task>),
    Advise { decision: usize, dilemma: Dilemma, asked_at: Instant },
}

impl Planner {
    pub fn has_model(&self) -> bool {
        self.has_model.load(Ordering::Relaxed)
    }

    /// Answered with `Input::Planned`.
    pub fn plan(&self, session: Uuid, task: Box<Task>) {
        let _ = self.jobs.send((session, Job::Plan(task)));
    }

    /// Answered with `Input::Advised`.
    pub fn advise(&self, session: Uuid, decision: usize, dilemma: Dilemma) {
        let _ = self.jobs.send((session, Job::Advise { decision, dilemma, asked_at: Instant::now() }));
    }
}

pub fn start(site: Arc<Site>, events: mpsc::Sender<Event>) -> std::io::Result<Planner> {
    let ((jobs, inbox), mut agent) = (mpsc::channel(), Agent::of(&site, None));
    let planner = Planner { jobs, has_model: Arc::new(agent.is_available().into()) };
    let has_model = planner.has_model.clone();
    std::thread::Builder::new().name("planner".into()).spawn(move || {
        loop {
            let answer = match inbox.recv_timeout(MODEL_CHECKED_EVERY) {
                Ok((session, Job::Plan(task))) => Some(plan(&mut agent, &site, session, &task)),
                Ok((session, Job::Advise { decision, dilemma, asked_at })) => {
                    Some(Input::Advised { session, decision, advice: advise(&mut agent, &dilemma, asked_at) })
                }
                Err(mpsc::RecvTimeoutError::Timeout) => None,
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            };
            has_model.store(agent.is_available(), Ordering::Relaxed);
            answer.into_iter().for_each(|answer| _ = events.send(Event::Input(answer)));
        }
    })?;
    Ok(planner)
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

fn plan(agent: &mut Agent, site: &Site, session: Uuid, task: &Task) -> Input {
    let (began, capability) = match lookup("capability", &site.capabilities, &task.capability) {
        Ok(capability) => (Instant::now(), capability),
        Err(cause) => {
            return Input::Planned { session, plan: Err(Rejection::new(ReasonCode::Forbidden, cause)), trace: None };
        }
    };
    // If one request's words break the agent, only that request is lost.
    let attempt = AssertUnwindSafe(|| agent.plan(&Menu::of(site, capability), &task.intent, &task.inputs));
    let plan = catch_unwind(attempt)
        .unwrap_or_else(|_| Err(PlanError::Unavailable("the agent failed on this request".into())));
    match &plan {
        Err(PlanError::Unavailable(cause)) => tracing::warn!("can't plan: {cause}"),
        _ => tracing::info!(%session, "planning took {:.1} s", began.elapsed().as_secs_f64()),
    }
    let planning = Planning::new(&task.capability, (&task.intent, &task.inputs), &plan, agent.take_trace());
    let trace = (!planning.decisions.is_empty()).then(|| format!("{:#}\n", serde_json::json!(planning)));
    Input::Planned { session, plan: plan.map_err(Into::into), trace }
}
