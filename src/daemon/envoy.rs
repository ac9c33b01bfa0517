//! Calls other boxes for the sessions, from a thread that starts with the first order. It decides nothing.
//!
//! The box is a caller under its own id and login. What it sends and hears is spooled, so a restart loses no news.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::clerk::Event;
use crate::broker::Address;
use crate::caller::{Caller, Cipher, Error, Outcome, Task, Update};
use crate::hcp::{Artifact, Risk, State};
use crate::session::{Bond, Ending, Input, News, Order};
use crate::site::Site;
use crate::store::Sealer;

/// For one attempt. The attempts go on until the order is carried out or replaced.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How long past a child's deadline an abort is still owed. By then the child's own box has long refused or ended it.
const OWED_FOR: Duration = Duration::from_hours(24);
/// Even after a longer outage, an abort gets this long.
const LAST_CHANCE: Duration = Duration::from_mins(10);

/// None of its methods waits. Its thread ends when it is dropped.
pub struct Envoy {
    post: Post,
    /// It holds a few orders for each stored bond at most.
    orders: Option<UnboundedSender<(Bond, Order)>>,
}

#[derive(Clone)]
struct Post {
    site: Arc<Site>,
    spool: PathBuf,
    sealer: Sealer,
    events: mpsc::Sender<Event>,
}

impl Envoy {
    pub fn new(site: Arc<Site>, spool: PathBuf, sealer: Sealer, events: mpsc::Sender<Event>) -> Self {
        Self { post: Post { site, spool, sealer, events }, orders: None }
    }

    pub fn order(&mut self, bond: Bond, order: Order) {
        if self.orders.is_none() {
            // The step then runs into its limit, and a bond waits for the next start.
            self.orders = self.start().inspect_err(|fault| tracing::error!("can't call other boxes: {fault}")).ok();
        }
        let _ = self.orders.as_ref().map(|orders| orders.send((bond, order)));
    }

    fn start(&self) -> std::io::Result<UnboundedSender<(Bond, Order)>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (post, (sender, orders)) = (self.post.clone(), unbounded_channel());
        std::thread::Builder::new().name("envoy".into()).spawn(move || runtime.block_on(post.serve(orders)))?;
        Ok(sender)
    }
}

impl Post {
    async fn serve(self, mut orders: UnboundedReceiver<(Bond, Order)>) {
        let mut opened = self.open().inspect_err(|fault| tracing::error!("can't call other boxes: {fault}; retrying"));
        while opened.is_err() && !orders.is_closed() {
            sleep(PATIENCE).await;
            opened = self.open();
        }
        let (Ok(caller), mut errands) = (opened, HashMap::<String, JoinHandle<()>>::new()) else { return };
        while let Some((bond, order)) = orders.recv().await {
            errands.retain(|_, errand| !errand.is_finished());
            let id = bond.message_id.clone();
            let errand = Errand { bond, caller: caller.clone(), events: self.events.clone(), trouble: None };
            errands.insert(id, tokio::spawn(errand.run(order))).inspect(JoinHandle::abort);
        }
        caller.close().await;
    }

    fn open(&self) -> Result<Caller, String> {
        let (config, sealer, opener) = (&self.site.config, self.sealer.clone(), self.sealer.clone());
        let broker = config.broker.as_ref().ok_or("the site no longer has a `[broker]`")?;
        let address = Address::load(broker, self.site.files.root())?;
        // Without a key the gate lets in no secret data.
        let cipher = config.data_key_file.as_ref().map(|_| Cipher {
            seal: Box::new(move |name, plain| sealer.seal_as_text(name, plain).ok()),
            open: Box::new(move |name, sealed| opener.open_text(name, sealed).ok()),
        });
        Caller::open_at(address, config.callee.clone(), &self.spool, cipher, PATIENCE).map_err(|it| it.to_string())
    }
}

/// One order for one child.
struct Errand {
    bond: Bond,
    caller: Caller,
    events: mpsc::Sender<Event>,
    /// What last stood in its way.
    trouble: Option<String>,
}

impl Errand {
    async fn run(mut self, order: Order) {
        let owed_for = Duration::try_from(self.bond.deadline.duration_since(Timestamp::now() - OWED_FOR));
        let limit = match order {
            Order::Abort => owed_for.unwrap_or_default().max(LAST_CHANCE),
            Order::Submit(_) | Order::Listen => Duration::MAX,
        };
        let attempts = async {
            loop {
                match self.attempt(&order).await {
                    Ok(last_word) => return last_word,
                    Err(Error::Forgotten(_)) => return Some(News::GivenUp),
                    Err(fault) => self.note_trouble(Some(fault.to_string())).await,
                }
                sleep(RETRY_AFTER).await;
            }
        };
        let Some(last_word) = timeout(limit, attempts).await.unwrap_or(Some(News::GivenUp)) else { return };
        if self.tell(last_word).await {
            let _ = self.caller.forget(&self.bond.message_id).await;
        }
    }

    /// Gives the last news of the child, unless there is nothing to listen for.
    async fn attempt(&mut self, order: &Order) -> Result<Option<News>, Error> {
        let task = match order {
            Order::Submit(submission) => Some(self.caller.hand_over(&self.bond.callee, submission).await?),
            Order::Listen | Order::Abort => self.caller.handed_over(&self.bond.message_id)?,
        };
        let outcome = match (task, order) {
            (Some(task), Order::Abort) => match task.abort("its parent task has ended").await {
                // The spool has it, and it is sent once the other box has named the session.
                Ok(()) | Err(Error::AbortDeferred(_)) => task.outcome().await?,
                Err(fault) => return Err(fault),
            },
            (Some(task), _) => self.follow(task).await?,
            (None, Order::Abort) => return Ok(Some(News::Ended(never_sent()))),
            (None, _) => return Ok(None),
        };
        Ok(Some(News::Ended(ending(outcome))))
    }

    async fn follow(&mut self, mut task: Task) -> Result<Outcome, Error> {
        loop {
            match timeout(RETRY_AFTER, task.next()).await {
                Ok(Ok(Some(update))) => {
                    if let Some(news) = news_in(update) {
                        self.tell(news).await;
                    }
                }
                Ok(Ok(None)) => return task.outcome().await,
                Ok(Err(fault)) => return Err(fault),
                Err(_) => self.note_trouble(self.caller.trouble()).await,
            }
        }
    }

    async fn note_trouble(&mut self, trouble: Option<String>) {
        if std::mem::replace(&mut self.trouble, trouble.clone()) != trouble
            && let Some(words) = trouble
        {
            tracing::warn!(session = %self.bond.parent, "no link to the box `{}`: {words}; retrying", self.bond.callee);
            self.tell(News::Waiting { session: None, words }).await;
        }
    }

    /// Waits until what follows from it is stored, so that no child can swamp the clerk. False if the daemon is stopping.
    async fn tell(&self, news: News) -> bool {
        let (input, (stored, is_stored)) = (Input::Child { bond: self.bond.clone(), news }, oneshot::channel());
        let _ =
            self.events.send(Event::Consult(Box::new(|registry| registry.handle(input).map(|()| _ = stored.send(())))));
        is_stored.await.is_ok()
    }
}

fn news_in(update: Update) -> Option<News> {
    let (sequence, said) = (update.sequence(), update.message().unwrap_or_default().to_owned());
    let words = match update.kind() {
        "task_pending" => return Some(News::Waiting { session: update.into_envelope().session_id, words: said }),
        "task_accepted" => {
            let risk = Risk::deserialize(&update.data()["risk_level"]).ok();
            return Some(News::Accepted { session: update.into_envelope().session_id, risk });
        }
        "progress" => said,
        "warning" => format!("warning: {said}"),
        "state_changed" if update.data()["to_state"] == State::Paused.to_string() => format!("paused: {said}"),
        _ => return None,
    };
    Some(News::Progress { sequence: sequence?, words })
}

fn never_sent() -> Ending {
    Ending { state: State::Aborted, reason: None, outputs: Default::default(), artifacts: Vec::new() }
}

fn ending(Outcome { state, code, message, outputs, payload, .. }: Outcome) -> Ending {
    let remedy = payload["suggestion"].as_str().map(|remedy| format!(" ({remedy})")).unwrap_or_default();
    let cause = [code, message].into_iter().flatten().reduce(|code, message| format!("{code}: {message}"));
    let listed = payload["artifacts"].as_array().into_iter().flatten();
    Ending {
        state,
        reason: cause.map(|cause| cause + &remedy),
        outputs: outputs.as_object().cloned().unwrap_or_default(),
        artifacts: listed.filter_map(|artifact| Artifact::deserialize(artifact).ok()).collect(),
    }
}
