//! Runs the site's MCP servers, confined, and calls their tools. Nothing that a server sends is trusted.
//!
//! ```text
//! Toolbox ─► Connection ─► keeper (a process) ─► the server and its children, in a Cell
//! ```

mod cell;
mod connection;
mod keeper;
mod ration;
mod result;
mod sandbox;
mod survey;
mod syscalls;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_lite::FutureExt;
use indexmap::IndexMap;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, oneshot};
use tokio::task::AbortHandle;
use uuid::Uuid;

pub use self::cell::check;
use self::connection::{Connection, Fault};
pub use self::keeper::keep;
pub use self::survey::{Survey, survey};
use crate::hcp::{DataClass, PeerId};
use crate::session::ToolRequest;
use crate::site::Site;

/// Parsing recurses with a message's nesting, which the server chooses, up to serde_json's limit.
const STACK_BYTES: usize = 16 << 20;

/// A server between calls, with whose data it has seen. A call takes it out, so one that is dropped kills it.
type Berth = Mutex<Option<(Connection, (PeerId, DataClass))>>;

/// None of its methods waits. Its thread, and every server, ends when it is dropped.
pub struct Toolbox {
    site: Arc<Site>,
    runtime: Handle,
    berths: IndexMap<String, Arc<Berth>>,
    calls: Vec<(Uuid, AbortHandle)>,
    _running: oneshot::Sender<()>,
}

impl Toolbox {
    /// Starts no server.
    pub fn open(site: Arc<Site>) -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (handle, (running, dropped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = std::thread::Builder::new().name("tools".into()).stack_size(STACK_BYTES);
        thread.spawn(move || runtime.block_on(dropped))?;
        let berths = site.config.tool_servers.keys().map(|name| (name.clone(), Arc::default())).collect();
        Ok(Self { site, runtime: handle, berths, calls: Vec::new(), _running: running })
    }

    /// Answers within the request's timeout, unless the session's calls are abandoned first.
    pub fn call(
        &mut self,
        session: Uuid,
        request: ToolRequest,
        answer: impl FnOnce(Result<Value, String>) + Send + 'static,
    ) {
        let (site, berth) = (self.site.clone(), self.berths[&request.server].clone());
        let task = self.runtime.spawn(async move {
            let call = AssertUnwindSafe(call(&site, &berth, &request)).catch_unwind();
            answer(match tokio::time::timeout(request.timeout.0, call).await {
                Ok(Ok(outcome)) => outcome,
                Ok(Err(_panic)) => Err("its server's answer couldn't be handled".into()),
                Err(_) => Err(format!("it gave no answer within {}", request.timeout)),
            });
        });
        self.calls.retain(|(_, call)| !call.is_finished());
        self.calls.push((session, task.abort_handle()));
    }

    /// Kills any server that is still working for the session.
    pub fn abandon(&mut self, session: Uuid) {
        self.calls.extract_if(.., |(owner, _)| *owner == session).for_each(|(_, call)| call.abort());
    }
}

async fn call(site: &Site, berth: &Berth, request: &ToolRequest) -> Result<Value, String> {
    let mut berth = berth.lock().await;
    // What a server remembers of one caller's data must not reach another, or a task of a lower class.
    let kept = berth.take().filter(|(connection, owner)| connection.is_open() && *owner == request.owner);
    let exchange = async {
        let mut connection = match kept {
            Some((connection, _)) => connection,
            None => Connection::open(site, &request.server).await?,
        };
        let outcome = connection.call(&request.tool, request.arguments.clone()).await?;
        *berth = Some((connection, request.owner.clone()));
        Ok(outcome)
    };
    exchange.await.unwrap_or_else(|Fault { cause, details }| {
        // The details are for staff, as they may hold the server's credentials. The log isn't for secret data.
        let details = if request.owner.1.is_secret() { "withheld" } else { &details };
        tracing::warn!(server = request.server, details, "a tool's server {cause}");
        Err(format!("its server {cause}; the lab's staff can see why with `labharness tools`, or in the log"))
    })
}
