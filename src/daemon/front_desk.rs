//! Answers the control socket. Stopping and resetting go straight to the guard, whatever state the store is in.

use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use serde_json::json;

use super::clerk::Event;
use super::premises::Lab;
use super::registry::Registry;
use super::reload::{self, Handover};
use crate::caller;
use crate::console::{self, Desk, Peer, Reply, Request, Status, web};
use crate::guard::{self, Activity, Guard};
use crate::hcp::{Envelope, PeerId};
use crate::site::Site;
use crate::store::{self, Disk};
use crate::telemetry::Monitor;

const STATUS_PATIENCE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(15);
/// A cause that has just been removed takes a poll or two to show as cleared.
const RESET_PATIENCE: Duration = Duration::from_millis(1500);

/// The outer error ends the daemon, and the inner one is for the operator.
type Finding<T> = Result<Result<T, String>, store::Error>;

pub struct FrontDesk {
    pub site: Arc<Site>,
    pub guard: Guard,
    pub monitor: Monitor,
    pub events: mpsc::Sender<Event>,
    pub web: Arc<ArcSwap<web::Standing>>,
    pub handover: Arc<OnceLock<Handover>>,
}

impl FrontDesk {
    pub fn answer(&self, request: Request, peer: &Peer) -> Reply {
        let (by, is_operator) = (peer.name.clone(), peer.is_owner || self.site.config.operators.contains(&peer.name));
        let is_operator = is_operator || peer.is_vouched_for;
        match request {
            Request::Ping | Request::Estop => emergency_desk(Some(&self.guard), &request, peer),
            Request::Status => {
                let desk = self
                    .ask_clerk(Event::Desk, STATUS_PATIENCE)
                    .unwrap_or_else(|problem| Desk { problem: Some(problem), ..Desk::default() });
                let mut status = Status::new(&self.site, &self.guard.snapshot(), desk);
                status.web = self.site.config.web.as_ref().map(|_| web::Standing::clone(&self.web.load()));
                status.alarms = self.monitor.alarms();
                if !is_operator {
                    status.redact();
                }
                Ok(json!(status))
            }
            _ if !is_operator => {
                Err(format!("{by} isn't an operator here; add that user to `operators` in labharness.toml"))
            }
            Request::Read { channel: name } => {
                let channel = self.site.rig.readable(&name)?;
                let value =
                    self.guard.ask(guard::Request::Read { channel: name }).map_err(|refusal| refusal.to_string())?;
                Ok(console::describe_value(channel, &value.ok_or("the read gave nothing")?))
            }
            Request::Identify { instrument } => self.identify(&instrument).map(|identity| json!(identity)),
            Request::Surroundings => Ok(json!(self.surroundings())),
            Request::Try { task } => self.try_task(task.into(), by),
            Request::Submit { task } => self.submit(task.into(), by),
            Request::Answer { verb, session, digest } => {
                self.consult(move |registry| registry.answer(verb, session, &digest, &by))
            }
            Request::DataClasses { sessions } => self.consult(move |registry| Ok(registry.data_classes(&sessions))),
            Request::Reset => self.reset(&by),
            Request::Acknowledge { id } => self.acknowledge(id, by),
            Request::TestAlarm => self.monitor.test(&by).map(|trial| json!(trial)),
            Request::Reload => self.give_way(Handover::Reload, by),
            Request::Restart => self.give_way(Handover::Restart, by),
            Request::Operate { verb, id } => {
                self.consult(move |registry| registry.operate(verb, &id, &by)).map(Into::into)
            }
            Request::Artifact { session, name } => self.artifact(session, name, by),
            Request::Download { session, name, from } => self.download(session, name, from, by),
            Request::History { search, before } => self.history(&search, before).map(|history| json!(history)),
            Request::Find { id } => self.find(&id).map(|session| json!(session)),
            Request::Plot { session } => self.plot(session, by),
            Request::Forget { session } => self.consult(move |registry| registry.forget(session, &by)),
            Request::Records { after } if peer.is_owner => self.consult(move |registry| registry.records(&after, &by)),
            Request::Records { .. } => Err("only root and the daemon's own user may make a backup".into()),
        }
    }

    fn reset(&self, by: &str) -> Reply {
        let seen = self.guard.snapshot();
        let Some(trip) = seen.latched.first() else { return Ok("nothing is latched".into()) };
        self.guard.wait_for(PATIENCE, |snapshot| snapshot.activity != Activity::MakingSafe);
        let deadline = Instant::now() + RESET_PATIENCE;
        loop {
            match self.guard.ask(guard::Request::Reset { by: by.into(), estops: seen.estops }) {
                Ok(_) => return Ok(format!("{by} reset the trip on {trip}").into()),
                Err(refusal) if Instant::now() >= deadline => return Err(format!("not reset: {refusal}")),
                Err(_) => std::thread::sleep(RESET_PATIENCE / 75),
            }
        }
    }

    /// It takes effect first, so that the alarm about a store that hangs can be acknowledged too.
    fn acknowledge(&self, id: Option<u64>, by: String) -> Reply {
        let alarms = self.monitor.acknowledge(id, &by)?;
        let ids: Vec<_> = alarms.iter().map(|alarm| alarm.id.to_string()).collect();
        if ids.is_empty() {
            return Ok("nothing was waiting to be acknowledged".into());
        }
        let (done, details) = (format!("{by} acknowledged {}", ids.join(", ")), json!({"alarms": alarms}));
        let noted = self.consult_within(STATUS_PATIENCE, move |registry| {
            registry.premises.journal.note("acknowledged", &by, None, details).map(Ok)
        });
        Ok(match noted {
            Ok(()) => done.into(),
            Err(problem) => format!("{done}, but the audit log doesn't have that yet: {problem}").into(),
        })
    }

    fn give_way(&self, handover: Handover, by: String) -> Reply {
        handover.check(self.site.files.root())?;
        let agreed = self.handover.clone();
        // On the clerk's thread, so that no task starts between the check and the agreement.
        self.consult(move |registry| {
            let idle = reload::check_idle(registry.views().len(), registry.premises.guard.snapshot().activity);
            if idle.is_ok() {
                registry.premises.journal.note("reloaded", &by, None, json!({}))?;
                tracing::info!(by, "reloading");
                let _ = agreed.set(handover);
            }
            Ok(idle.map(|()| "reloading".into()))
        })
    }

    fn try_task(&self, task: serde_json::Value, by: String) -> Reply {
        let command = caller::submission(&PeerId::local(), task);
        let messages = hand_in(&self.events, &command, by);
        let mut session = None;
        for Envelope { kind, session_id, payload, .. } in messages {
            let is_reply = payload["in_reply_to"] == command.message_id;
            let why = |key: &str| payload[key].as_str().unwrap_or_default();
            match kind.as_str() {
                "task_rejected" if is_reply => {
                    return Err(format!("rejected ({}): {}", why("reason_code"), why("reason_message")));
                }
                _ if is_reply => session = session_id,
                _ if session_id != session => {}
                "task_completed" => return Ok(payload),
                "task_failed" => return Err(format!("failed ({}): {}", why("error_code"), why("error_message"))),
                _ if payload["event_type"] == "session_closed" => return Err("the task was aborted".into()),
                _ => {}
            }
        }
        Err("the daemon dropped it, or is stopping; see `labharness status`".into())
    }

    fn submit(&self, task: serde_json::Value, by: String) -> Reply {
        let command = caller::submission(&PeerId::local(), task);
        let messages = hand_in(&self.events, &command, by);
        // The clerk works in order, so by its next answer it has said all that it has to say at once.
        self.ask_clerk(Event::Desk, PATIENCE).map_err(|fault| format!("{fault}. The task may yet be taken in"))?;
        let reply = messages.try_iter().filter(|it| it.payload["in_reply_to"] == command.message_id).last();
        let Envelope { kind, session_id, payload, .. } =
            reply.ok_or("the daemon didn't take it in; try again later")?;
        let why = |key: &str| payload[key].as_str().unwrap_or_default();
        match kind.as_str() {
            "task_rejected" => Err(format!("rejected ({}): {}", why("reason_code"), why("reason_message"))),
            _ => Ok(json!({"session_id": session_id})),
        }
    }

    pub(super) fn consult<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Registry<Disk, Lab>) -> Finding<T> + Send + 'static,
    ) -> Result<T, String> {
        self.consult_within(PATIENCE, look)
    }

    fn consult_within<T: Send + 'static>(
        &self,
        patience: Duration,
        look: impl FnOnce(&mut Registry<Disk, Lab>) -> Finding<T> + Send + 'static,
    ) -> Result<T, String> {
        let event = |reply: mpsc::Sender<_>| Event::Consult(Box::new(move |it| look(it).map(|it| _ = reply.send(it))));
        self.ask_clerk(event, patience)?
    }

    fn ask_clerk<T>(&self, event: impl FnOnce(mpsc::Sender<T>) -> Event, patience: Duration) -> Result<T, String> {
        let (reply, answer) = mpsc::channel();
        let _ = self.events.send(event(reply));
        answer.recv_timeout(patience).map_err(|_| "the daemon's store doesn't answer; check the disk".into())
    }
}

/// Submits as the caller `local`, and gives every message for that caller from now on.
pub(super) fn hand_in(events: &mpsc::Sender<Event>, command: &Envelope, by: String) -> mpsc::Receiver<Envelope> {
    let (listener, messages) = mpsc::channel();
    let _ = events.send(Event::Local { body: json!(command).to_string().into(), by, listener });
    messages
}

/// The least that any process with a guard must answer.
pub fn emergency_desk(guard: Option<&Guard>, request: &Request, peer: &Peer) -> Reply {
    match (request, guard.filter(|guard| guard.is_running())) {
        (Request::Ping, guard) => Ok(guard.is_some().into()),
        (Request::Estop, Some(guard)) => {
            guard.ask(guard::Request::Estop { by: peer.name.clone() }).map_err(|refusal| refusal.to_string())?;
            match guard.ask(guard::Request::Finish { outputs: Default::default() }).and(guard.flush()) {
                Ok(()) => Ok("the rig is stopped and latched".into()),
                Err(failure) => Err(format!("the rig is latched, but {failure}; inspect it")),
            }
        }
        _ => {
            Err("the daemon isn't at work: it is stopping, or `labharness safety prove` or `write` has the rig".into())
        }
    }
}
