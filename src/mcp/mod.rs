//! An MCP server on the caller's side, which offers one callee's capabilities as tools.
//!
//! It can do only what any caller can: submit, follow and abort. Approving and resetting happen at the box. Standard
//! output carries MCP and nothing else.

mod catalogue;
mod follow;
mod repeats;
mod tools;

use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use self::catalogue::Catalogue;
use self::follow::{Report, follow};
use self::repeats::Repeats;
use self::tools::{ABORT, AbortCall, PREVIEW, STATUS, StatusCall, TaskCall};
use crate::caller::{self, Caller, State, Task};
use crate::hcp::Declaration;

/// For what came while this server wasn't running.
const CATCH_UP: Duration = Duration::from_secs(5);
const MAX_LISTED: usize = 20;

type Context = RequestContext<RoleServer>;

/// Serves until standard input closes. Without `declarations`, the callee is asked for them.
pub async fn serve(
    caller: Caller,
    callee: String,
    declarations: Option<Vec<Declaration>>,
    longest_wait: Duration,
) -> anyhow::Result<()> {
    let server =
        Server { caller, callee, longest_wait, catalogue: Catalogue::new(declarations), repeats: Repeats::default() };
    match server.serve((tokio::io::stdin(), tokio::io::stdout())).await {
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        running => Ok(running?.waiting().await.map(drop)?),
    }
}

struct Server {
    caller: Caller,
    callee: String,
    longest_wait: Duration,
    catalogue: Catalogue,
    repeats: Repeats,
}

/// Why a call came to nothing, in words for the model that made it.
struct Fault(String);

impl From<caller::Error> for Fault {
    fn from(fault: caller::Error) -> Self {
        Self(fault.to_string())
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("labharness", env!("CARGO_PKG_VERSION")))
            .with_instructions(tools::instructions(&self.callee))
    }

    async fn list_tools(&self, _: Option<PaginatedRequestParams>, _: Context) -> Result<ListToolsResult, ErrorData> {
        let offered = self.catalogue.refresh(&self.caller, &self.callee).await;
        Ok(ListToolsResult::with_all_items(tools::list(offered.as_deref().map_err(String::as_str), self.longest_wait)))
    }

    async fn call_tool(&self, call: CallToolRequestParams, context: Context) -> Result<CallToolResponse, ErrorData> {
        let (arguments, began) = (Value::Object(call.arguments.unwrap_or_default()), Instant::now());
        let result = match &*call.name {
            PREVIEW => self.preview(arguments, began, &context).await,
            STATUS => self.status(arguments, began, &context).await,
            ABORT => self.abort(arguments, began, &context).await,
            name => match self.catalogue.capability_behind(name, &self.caller, &self.callee).await {
                Ok(Some(capability)) => self.run(&capability, arguments, began, &context).await,
                Ok(None) => return Err(ErrorData::invalid_params(format!("there is no tool `{name:.80}`"), None)),
                Err(cause) => Err(Fault(cause)),
            },
        };
        Ok(result.unwrap_or_else(|Fault(cause)| CallToolResult::structured_error(json!({"error": cause}))).into())
    }
}

impl Server {
    async fn run(
        &self,
        capability: &str,
        arguments: Value,
        began: Instant,
        context: &Context,
    ) -> Result<CallToolResult, Fault> {
        let call: TaskCall = tools::read(arguments)?;
        let (payload, until) = (call.payload(capability)?, self.deadline(began, call.wait_seconds));
        let (task, is_repeat) = self.repeats.submit(&self.caller, &self.callee, payload, call.request_id).await?;
        Ok(verdict(Report { repeated: is_repeat, ..self.follow(task, until, context).await? }))
    }

    async fn preview(&self, mut arguments: Value, began: Instant, context: &Context) -> Result<CallToolResult, Fault> {
        let named = arguments.as_object_mut().and_then(|arguments| arguments.remove("capability"));
        let named = named.as_ref().and_then(Value::as_str).ok_or(Fault("name the `capability`, as text".into()))?;
        let call: TaskCall = tools::read(arguments)?;
        // Its `request_id` is left for the real run.
        let request = caller::Request::from_json(call.payload(named)?)?.dry_run();
        let task = self.caller.submit(&self.callee, request).await?;
        Ok(verdict(self.follow(task, self.deadline(began, call.wait_seconds), context).await?))
    }

    async fn status(&self, arguments: Value, began: Instant, context: &Context) -> Result<CallToolResult, Fault> {
        let StatusCall { handle, wait_seconds } = tools::read(arguments)?;
        let _ = timeout(CATCH_UP, self.caller.connected()).await;
        let Some(handle) = handle else {
            let mut tasks = self.caller.tasks().await?;
            tasks.retain(|task| task.callee == self.callee);
            // So that no task that could still be aborted is crowded out by those that have ended.
            tasks.sort_by_key(|task| (task.outcome.is_some(), std::cmp::Reverse(task.since)));
            let listed: Vec<_> = tasks.iter().take(MAX_LISTED).map(follow::summary).collect();
            return Ok(CallToolResult::structured(json!({"tasks": listed, "total": tasks.len()})));
        };
        let until = self.deadline(began, wait_seconds.or(Some(0.0)));
        Ok(CallToolResult::structured(self.follow(self.task(&handle).await?, until, context).await?.into_json()))
    }

    async fn abort(&self, arguments: Value, began: Instant, context: &Context) -> Result<CallToolResult, Fault> {
        let AbortCall { handle, reason } = tools::read(arguments)?;
        let task = self.task(&handle).await?;
        task.abort(reason.as_deref().unwrap_or("aborted through MCP")).await?;
        Ok(CallToolResult::structured(self.follow(task, self.deadline(began, None), context).await?.into_json()))
    }

    async fn task(&self, handle: &str) -> Result<Task, Fault> {
        match self.caller.find(handle).await? {
            task if task.callee() == self.callee => Ok(task),
            task => {
                Err(Fault(format!("that task is at `{}`, and this server is for `{}`", task.callee(), self.callee)))
            }
        }
    }

    async fn follow(&self, task: Task, until: Instant, context: &Context) -> Result<Report, Fault> {
        let report = follow(task, until, context).await?;
        if report.status.outcome.is_some() && !context.ct.is_cancelled() {
            self.repeats.note_told(&report.status);
        }
        Ok(Report { trouble: self.caller.trouble(), ..report })
    }

    fn deadline(&self, began: Instant, wait_seconds: Option<f64>) -> Instant {
        let asked = wait_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        began + asked.unwrap_or(self.longest_wait).min(self.longest_wait)
    }
}

/// A task that has ended without completing is its tool's error.
fn verdict(report: Report) -> CallToolResult {
    match &report.status.outcome {
        Some(outcome) if outcome.state != State::Completed => CallToolResult::structured_error(report.into_json()),
        _ => CallToolResult::structured(report.into_json()),
    }
}
