//! One running server, spoken to in MCP. Dropping it kills the server and all that the server started.

use std::fmt::Display;
use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ClientCapabilities, ClientConfig, Implementation, ProtocolVersion, Tool,
};
use rmcp::service::{RoleClient, RunningService, ServiceError, serve_client};
use serde_json::{Map, Value};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdout};
use tokio::task::JoinHandle;

use super::cell::Cell;
use super::ration::{self, Ration, Rationed};
use super::{keeper, result};
use crate::site::Site;

/// Of its standard error.
const KEPT_BYTES: usize = 2000;
/// How long a server that has failed gets to finish saying why.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// Why a server is of no more use.
pub struct Fault {
    /// Goes on from "its server", and holds nothing of the server's or of the site's files.
    pub cause: String,
    pub details: String,
}

pub struct Connection {
    process: Process,
    client: RunningService<RoleClient, ClientConfig>,
}

impl Connection {
    pub async fn open(site: &Site, server: &str) -> Result<Self, Fault> {
        const UNSTARTED: &str = "didn't start";
        let started = Cell::of(site, server).and_then(|cell| Process::start(&cell).map_err(|fault| fault.to_string()));
        let (mut process, pipes) = started.map_err(|details| Fault { cause: UNSTARTED.into(), details })?;
        // With no capabilities, a server can ask neither the model nor a person for anything.
        let us = Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
        let us = ClientConfig::new(ClientCapabilities::default(), us);
        match serve_client(us.with_protocol_version(ProtocolVersion::V_2025_11_25), pipes).await {
            Ok(client) => Ok(Self { process, client }),
            Err(fault) => Err(process.fault(UNSTARTED, fault).await),
        }
    }

    pub fn is_open(&self) -> bool {
        !self.client.is_transport_closed() && !self.process.ration.is_spent()
    }

    /// After an inner error the server is still sound.
    pub async fn call(&mut self, tool: &str, arguments: Map<String, Value>) -> Result<Result<Value, String>, Fault> {
        self.process.ration.renew();
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        match self.client.call_tool_once(request).await {
            Ok(CallToolResponse::Complete(answer)) => Ok(result::of(answer)),
            Ok(_) => Err(self.process.fault("didn't give a result", "it asked for input, or began a task").await),
            Err(ServiceError::McpError(refusal)) => Ok(Err(result::quote(&refusal.message))),
            Err(fault) => Err(self.process.fault("ended or broke the protocol", fault).await),
        }
    }

    pub async fn list(&mut self) -> Result<Vec<Tool>, Fault> {
        match self.client.list_all_tools().await {
            Ok(tools) => Ok(tools),
            Err(fault) => Err(self.process.fault("didn't list its tools", fault).await),
        }
    }
}

struct Process {
    /// It is never waited for here, so its id can't pass to another process before the kill.
    keeper: Child,
    ration: Ration,
    complaints: JoinHandle<String>,
    _scratch: TempDir,
}

impl Process {
    fn start(cell: &Cell) -> io::Result<(Self, (Rationed<ChildStdout>, tokio::net::UnixStream))> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let scratch = tempfile::Builder::new().prefix("labharness-tool-").permissions(private).tempdir()?;
        // The server could reopen a pipe for writing, and so hide from the keeper that our end has closed.
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let input = tokio::net::UnixStream::from_std(ours)?;
        let mut keeper = keeper::command(cell, scratch.path(), theirs)?.spawn()?;
        let (output, errors) = keeper.stdout.take().zip(keeper.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let (ration, complaints) = (Ration::default(), tokio::spawn(tail(errors)));
        Ok((Self { keeper, ration: ration.clone(), complaints, _scratch: scratch }, (Rationed(output, ration), input)))
    }

    async fn fault(&mut self, cause: &str, fault: impl Display) -> Fault {
        let said = match tokio::time::timeout(LAST_WORDS, &mut self.complaints).await {
            Ok(said) => said,
            Err(_) => {
                self.kill();
                (&mut self.complaints).await
            }
        };
        let cause = match self.ration.is_spent() {
            true => format!("sent over {} bytes for one call", ration::MAX_BYTES),
            false => cause.into(),
        };
        Fault { cause, details: format!("{:.300}\n{}", fault.to_string(), said.unwrap_or_default().trim_end()) }
    }

    fn kill(&self) {
        if let Some(id) = self.keeper.id() {
            let _ = killpg(Pid::from_raw(id.cast_signed()), Signal::SIGKILL);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The last of what a server writes to standard error, once that closes.
async fn tail(mut errors: ChildStderr) -> String {
    let (mut kept, mut block) = (Vec::new(), [0; 4096]);
    while let Ok(count @ 1..) = errors.read(&mut block).await {
        kept.extend(&block[..count]);
        kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
    }
    String::from_utf8_lossy(&kept).into()
}
