//! Answers the control socket. Stopping and resetting go straight to the guard, whatever state the store is in.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use serde_json::json;

use super::clerk::Event;
use crate::console::{Desk, Peer, Reply, Request, Status};
use crate::guard::{self, Activity, Guard};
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
            Request::Ping => Ok(json!(self.guard.is_running())),
            Request::Estop => self.estop(by),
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
            Request::Reset => self.reset(&by),
            Request::Operate { verb, id } => {
                self.ask_clerk(|reply| Event::Operate { verb, id, by, reply }, PATIENCE)?.map(Into::into)
            }
            Request::Artifact { session, name } => {
                self.ask_clerk(|reply| Event::Artifact { session, name, by, reply }, PATIENCE)?.map(Into::into)
            }
        }
    }

    fn estop(&self, by: String) -> Reply {
        self.guard.ask(guard::Request::Estop { by }).map_err(|refusal| refusal.to_string())?;
        match self.guard.ask(guard::Request::Finish { outputs: Default::default() }) {
            Ok(_) => Ok("the rig is stopped and latched".into()),
            Err(failure) => Err(format!("the rig is latched, but {failure}; inspect it")),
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

    fn ask_clerk<T>(&self, event: impl FnOnce(mpsc::Sender<T>) -> Event, patience: Duration) -> Result<T, String> {
        let (reply, answer) = mpsc::channel();
        let _ = self.events.send(event(reply));
        answer.recv_timeout(patience).map_err(|_| "the daemon's store doesn't answer; check the disk".into())
    }
}
