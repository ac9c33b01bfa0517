//! Answers callers' requests for capabilities and for chunks of artifacts, on a thread and a connection of its own.
//!
//! Nothing here is stored. A request is acknowledged as it arrives, and one that finds no room is dropped: whoever
//! still wants the answer asks again.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use super::clerk::Event;
use super::lending::Lender;
use crate::broker::{Address, Call, Courier};
use crate::gate::{self, Origin};
use crate::hcp::enquiry::{Answer, EXTENSIONS, Enquiry, Question, Refusal};
use crate::hcp::{Declaration, Envelope, Message, PeerId};
use crate::site::Site;

/// For each caller, and for all strangers together, so that none can crowd another out.
const MAX_WAITING: usize = 32;
const HANG_UP_AFTER: Duration = Duration::from_secs(60);

struct Waiting {
    enquiry: Enquiry,
    asker: Result<Origin, Refusal>,
    _seat: OwnedSemaphorePermit,
}

/// Takes enquiries out of what the link hands to the clerk.
pub struct Enquiries {
    site: Arc<Site>,
    /// Strangers share the key `None`.
    seats: BTreeMap<Option<PeerId>, Arc<Semaphore>>,
    queue: UnboundedSender<Waiting>,
}

impl Enquiries {
    /// Its thread ends when it is dropped.
    pub fn start(site: Arc<Site>, address: Address, clerk: mpsc::Sender<Event>) -> std::io::Result<Self> {
        let (queue, waiting) = unbounded_channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let desk = Desk { site: site.clone(), declarations: OnceCell::new(), lender: Lender::new(site.clone(), clerk) };
        let work = move || runtime.block_on(desk.work(waiting, Courier::new(address)));
        std::thread::Builder::new().name("enquiries".into()).spawn(work)?;
        let askers = site.config.callers.keys().cloned().map(Some).chain([None]);
        Ok(Self { seats: askers.map(|asker| (asker, Arc::new(Semaphore::new(MAX_WAITING)))).collect(), site, queue })
    }

    /// Gives back any other call. It never waits.
    pub fn intercept(&self, call: Call) -> Option<Call> {
        match call {
            Call::Command { ref body, .. } if let Some(enquiry) = Enquiry::parse(body) => {
                if let Call::Command { user, stored, .. } = call {
                    self.take(enquiry, Origin::Broker { user });
                    let _ = stored.send(());
                }
                None
            }
            other => Some(other),
        }
    }

    fn take(&self, enquiry: Enquiry, origin: Origin) {
        let asker = gate::identify(&self.site, &enquiry.caller, &origin).map(|_| origin).map_err(Refusal::from);
        let seats = &self.seats[&asker.is_ok().then(|| enquiry.caller.clone())];
        if let Ok(_seat) = seats.clone().try_acquire_owned() {
            let _ = self.queue.send(Waiting { enquiry, asker, _seat });
        }
    }
}

struct Desk {
    site: Arc<Site>,
    declarations: OnceCell<Vec<Declaration>>,
    lender: Lender,
}

impl Desk {
    async fn work(mut self, mut queue: UnboundedReceiver<Waiting>, mut courier: Courier) {
        let mut last_fault = None;
        loop {
            let next = match tokio::time::timeout(HANG_UP_AFTER, queue.recv()).await {
                Ok(next) => next,
                Err(_) => {
                    self.lender.take_all_back();
                    courier.hang_up().await;
                    queue.recv().await
                }
            };
            let Some(Waiting { enquiry, asker, _seat }) = next else { return courier.hang_up().await };
            let is_known = asker.is_ok();
            let answer = self.answer(&enquiry, asker).await.unwrap_or_else(Answer::Refused);
            let mut payload = json!(answer);
            payload["in_reply_to"] = enquiry.message_id.into();
            // Without a session id, since `session_closed` is a session's last message.
            let envelope = Envelope::new(Uuid::new_v4(), Timestamp::now(), None, answer.kind(), payload);
            let fault =
                courier.send(&Message { caller: enquiry.caller, envelope }).await.err().map(|it| it.to_string());
            if is_known && fault != last_fault {
                fault.iter().for_each(|fault| tracing::warn!("can't answer a caller's request: {fault}"));
                last_fault = fault;
            }
        }
    }

    async fn answer(&mut self, enquiry: &Enquiry, asker: Result<Origin, Refusal>) -> Result<Answer, Refusal> {
        let (origin, (question, sent)) = (asker?, enquiry.question()?);
        let (config, caller) = (&self.site.config, &enquiry.caller);
        let max_age = config.limits.submission_age;
        if Duration::try_from(Timestamp::now().duration_since(sent)).is_ok_and(|age| age > max_age.0) {
            let stale = Refusal::new("expired", format!("the request is older than {max_age}"));
            return Err(stale.suggesting("check your clock, and ask again"));
        }
        match question {
            Question::Capabilities => {
                let all = self.declarations.get_or_init(|| gate::declare(&self.site));
                let allowed = all.iter().filter(|declared| config.callers[caller].may_use(&declared.name));
                let capabilities = allowed.map(Declaration::to_json).collect();
                Ok(Answer::Capabilities { callee: config.callee.clone(), extensions: &EXTENSIONS, capabilities })
            }
            Question::Artifact { session, wanted } => {
                self.lender.chunk(caller, &origin, session, wanted).await.map(Answer::Chunk)
            }
        }
    }
}
