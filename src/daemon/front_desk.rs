//! Answers the control socket. Stopping and resetting go straight to the guard, whatever state the store is in.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use serde_json::json;

use super::clerk::{Errand, Event};
use super::reload::Handover;
use crate::caller;
use crate::console::{self, Desk, Peer, Reply, Request, Status};
use crate::guard::{self, Activity, Guard};
use crate::hcp::{Envelope, PeerId};
use crate::site::Site;

const STATUS_PATIENCE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(15);
/// A cause that has just been removed takes a poll or two to show as cleared.
const RESET_PATIENCE: Duration = Duration::from_millis(1500);

pub struct FrontDesk {
    pub site: Arc<Site>,
    pub guard: Guard,
    pub events: mpsc::Sender<Event>,
}

impl FrontDesk {
    pub fn answer(&self, request: Request, peer: &Peer) -> Reply {
        let (by, is_operator) = (peer.name.clone(), peer.is_owner || self.site.config.operators.contains(&peer.name));
        match request {
            Request::Ping | Request::Estop => emergency_desk(Some(&self.guard), &request, peer),
            Request::Status => {
                let desk = self
                    .ask_clerk(Event::Desk, STATUS_PATIENCE)
                    .unwrap_or_else(|problem| Desk { problem: Some(problem), ..Desk::default() });
                let mut status = Status::new(&self.site, &self.guard.snapshot(), desk);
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
            Request::Try { task } => self.try_task(task.into(), by),
            Request::Reset => self.reset(&by),
            Request::Reload => self.give_way(Handover::Reload, by),
            Request::Restart => self.give_way(Handover::Restart, by),
            Request::Operate { verb, id } => self.send_clerk(Errand::Operate { verb, id }, by),
            Request::Artifact { session, name } => self.send_clerk(Errand::Artifact { session, name }, by),
            Request::Forget { session } => self.send_clerk(Errand::Forget { session }, by),
            Request::Records { after } if peer.is_owner => self.send_clerk(Errand::Records { after }, by),
            Request::Records { .. } => Err("only root and the daemon's own user may make a backup".into()),
        }
    }

    fn reset(&self, by: &str) -> Reply {
        let Some(trip) = self.guard.snapshot().latched.first().cloned() else { return Ok("nothing is latched".into()) };
        self.guard.wait_for(PATIENCE, |snapshot| snapshot.activity != Activity::MakingSafe);
        let deadline = Instant::now() + RESET_PATIENCE;
        loop {
            match self.guard.ask(guard::Request::Reset { by: by.into() }) {
                Ok(_) => return Ok(format!("{by} reset the trip on {trip}").into()),
                Err(refusal) if Instant::now() >= deadline => return Err(format!("not reset: {refusal}")),
                Err(_) => std::thread::sleep(RESET_PATIENCE / 75),
            }
        }
    }

    fn give_way(&self, handover: Handover, by: String) -> Reply {
        handover.check(self.site.files.root())?;
        self.send_clerk(Errand::GiveWay(handover), by)
    }

    fn try_task(&self, task: serde_json::Value, by: String) -> Reply {
        let (command, (listener, messages)) = (caller::submission(&PeerId::local(), task), mpsc::channel());
        let _ = self.events.send(Event::Local { body: json!(command).to_string().into(), by, listener });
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

    fn send_clerk(&self, errand: Errand, by: String) -> Reply {
        self.ask_clerk(|reply| Event::Errand { errand, by, reply }, PATIENCE)?
    }

    fn ask_clerk<T>(&self, event: impl FnOnce(mpsc::Sender<T>) -> Event, patience: Duration) -> Result<T, String> {
        let (reply, answer) = mpsc::channel();
        let _ = self.events.send(event(reply));
        answer.recv_timeout(patience).map_err(|_| "the daemon's store doesn't answer; check the disk".into())
    }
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
