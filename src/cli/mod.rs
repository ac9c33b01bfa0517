//! The command line. Scripts depend on its commands, flags and JSON: add, but don't change.

mod alarms;
mod audit;
mod backup;
mod broker;
mod capabilities;
mod channel;
mod check;
mod demo;
mod doctor;
mod driver;
mod eval;
mod fetch;
mod follow;
mod hil;
mod history;
mod init;
mod log;
mod mcp;
mod operator;
mod output;
mod packaging;
mod plan;
mod probe;
mod prove;
mod reload;
mod remote;
mod replay;
mod report;
mod run;
mod screen;
mod signals;
mod sim;
mod skill_file;
mod stand_in;
mod stop;
mod submit;
mod tasks;
mod tools;
mod user;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::output::Output;
use crate::console::Request;
use crate::model::{self, Cache};
use crate::session::Verb;
use crate::site::config::ModelName;
use crate::site::units::Time;

const DEFAULT_SITE: &str = "/etc/labharness";
const WATCHED: &str = "A task's handle or its session's id, or else channels, such as furnace.temperature";

/// Runs delegated lab experiments on real instruments, under hard interlocks.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The site's folder [default: /etc/labharness]
    #[arg(long, global = true, value_name = "DIR")]
    site: Option<PathBuf>,
    /// Report as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Grow and measure a film on simulated instruments, from a request in words
    Demo(demo::Args),
    /// Write a new site for an example rig
    Init(init::Args),
    /// Validate a site without touching a device, and print its response times
    Check,
    /// Check the ports, instruments, broker, clock, disk, model and proofs, with a remedy for each fault
    Doctor,
    /// Set RabbitMQ up for this box and its callers
    #[command(subcommand)]
    Broker(broker::Command),
    /// Manage the web console's accounts
    #[command(subcommand)]
    User(user::Command),
    /// Manage the local model
    #[command(subcommand)]
    Model(ModelCommand),
    /// Start the site's MCP servers, and compare their tools with those that it allows
    Tools,
    /// The process around an MCP server, which the daemon starts
    #[command(hide = true)]
    KeepToolServer,
    /// Run a simulated site's instruments, or meddle with them
    Sim {
        #[command(subcommand)]
        command: Option<sim::Command>,
    },
    /// Test a safety profile against simulated instruments and faults
    #[command(subcommand)]
    Hil(hil::Command),
    /// Run the daemon
    Run {
        /// Be the caller `local` on standard input and output, as `hil run` is
        #[arg(long, hide = true)]
        caller_on_stdio: bool,
    },
    /// Have the daemon take up the site's files, if they are valid and the rig is idle
    Reload {
        /// Have systemd start it afresh, so that it also takes up a new version, unit or credentials
        #[arg(long)]
        restart: bool,
    },
    /// What the package's scripts and rules call
    #[command(subcommand, hide = true)]
    Packaging(packaging::Command),
    /// Show the latch, the sessions and the readings
    Status,
    /// Approve a task's plan, or the release of its T4 data
    Approve { id: String },
    /// Refuse a pending task, or the release of its T4 data
    Deny { id: String },
    /// Hold a task where it is, leaving its outputs as they are
    Pause { id: String },
    /// Let a paused task go on, or confirm an operator's step
    Resume { id: String },
    /// End a task and shut its outputs down
    Cancel { id: String },
    /// Make the rig safe and latch it
    Estop,
    /// Clear the latch, once its causes have cleared
    Reset,
    /// Stop an alarm's repeats, and tell the others that you have it in hand
    Acknowledge {
        /// The alarm's number [default: all]
        id: Option<u64>,
    },
    /// Raise a test alarm, and say whether each webhook and MQTT took it
    AlarmTest,
    /// Make the rig safe without the daemon. If one is running, this is an e-stop
    SafeState,
    /// Plan requests from standard input, one a line, moving nothing
    Plan(plan::Args),
    /// Score the agent on labelled requests, moving nothing
    Eval(eval::Args),
    /// Run the task in a JSON file on this box, as the caller `local`, and print its result
    Try { file: PathBuf },
    /// Show or export the site's capabilities, or with --broker a callee's
    Capabilities(capabilities::Args),
    /// Offer a callee's capabilities as tools to an MCP client, on standard input and output
    Mcp(mcp::Args),
    /// List this box's serial ports, opening none
    Ports,
    /// Ask what is on one port, with identity queries only
    Probe(probe::Args),
    /// Read channels once
    Read(channel::Reading),
    /// Send a task to a box, or to any other HCP callee, and follow it
    Submit(submit::Args),
    /// Stop a task that you submitted
    Abort(tasks::Aborting),
    /// Save the files of a task that you submitted
    Fetch(fetch::Args),
    /// List the tasks that you have submitted
    Tasks(tasks::Listing),
    /// Follow a task that you submitted, or read channels until interrupted
    #[command(mut_arg("channels", |arg| arg.value_name("HANDLE|CHANNELS").help(WATCHED)))]
    Watch {
        #[command(flatten)]
        reading: channel::Reading,
        /// The pause between readings
        #[arg(long, value_name = "TIME", default_value = "1 s")]
        every: Time,
        #[command(flatten)]
        following: follow::Following,
        #[command(flatten)]
        remote: remote::Remote,
    },
    /// Set an output by hand, through the guard, while the daemon is stopped
    Write(channel::Writing),
    /// Start, test and add examples to drivers
    #[command(subcommand)]
    Driver(driver::Command),
    /// Read and prove the safety profile
    #[command(subcommand)]
    Safety(SafetyCommand),
    /// Check or read the audit log
    #[command(subcommand)]
    Audit(audit::Command),
    /// List closed tasks, newest first, or search them
    History(history::Args),
    /// Print a closed session's file, such as report.html, samples.csv or result.json
    Artifact { session: String, name: String },
    /// Work a task's decisions out again from its planning.json or rounds.json, moving nothing
    Replay(replay::Args),
    /// Delete a closed session's request, result and files for good
    Forget { session: String },
    /// Write the site's results, files and audit log to a new file, whether or not the daemon is running
    Backup { file: PathBuf },
    /// Put a backup in place of the site's store, while the daemon is stopped
    Restore { file: PathBuf },
}

#[derive(Subcommand)]
enum ModelCommand {
    /// Fetch ONNX Runtime and the model, and convert the model
    Pull {
        /// Which, or the name to import under [default: the site's]
        #[arg(long, value_name = "NAME")]
        model: Option<ModelName>,
        /// Import the model from this folder instead
        #[arg(long, value_name = "DIR")]
        from: Option<PathBuf>,
        /// Take the runtime from this wheel or library instead
        #[arg(long, value_name = "FILE")]
        runtime: Option<PathBuf>,
    },
    /// The model's process, which the daemon starts
    #[command(hide = true)]
    Serve {
        #[arg(long)]
        model: Option<ModelName>,
    },
}

#[derive(Subcommand)]
enum SafetyCommand {
    /// Print the cause-and-effect matrix
    Report,
    /// Print a trip's first cause and the minute of readings before it
    Trip {
        /// A file in state/trips [default: the newest]
        name: Option<String>,
    },
    /// Trip each protection on the bench, and record that it acted
    Prove {
        /// The protections to prove [default: all that lack a valid proof]
        names: Vec<String>,
    },
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let output = Output { is_json: cli.json };
    match run(cli, output) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::complain(&format!("{error:#}"));
            remote::exit_code(&error).into()
        }
    }
}

fn run(Cli { site: chosen, command, .. }: Cli, output: Output) -> anyhow::Result<()> {
    let site = chosen.as_deref().unwrap_or(Path::new(DEFAULT_SITE));
    match command {
        Command::Demo(args) => demo::run(chosen.as_deref(), args, output),
        Command::Init(args) => init::run(site, args, output),
        Command::Check => check::run(site, output),
        Command::Doctor => doctor::run(site, output),
        Command::Broker(command) => broker::run(site, &command),
        Command::Model(ModelCommand::Serve { model }) => {
            Ok(model::serve(Cache::from_env().with_model(model.as_ref()))?)
        }
        Command::Model(ModelCommand::Pull { model, from, runtime }) => {
            let model = model.map_or_else(
                || crate::daemon::check::load_if_any(site).map(|site| site?.config.agent.model),
                |it| Ok(Some(it)),
            )?;
            let cache = Cache::from_env().with_model(model.as_ref());
            let pulled = model::pull(&cache, model::PullOptions { from, runtime })?;
            output.report(&pulled, || format!("{} is ready in {}", cache.model_name(), pulled.folder.display()))
        }
        Command::User(command) => user::run(site, command, output),
        Command::Tools => tools::run(site, output),
        Command::KeepToolServer => match crate::tools::keep()? {},
        Command::Sim { command } => sim::run(site, command, output),
        Command::Hil(command) => hil::run(chosen.as_deref(), command, output),
        Command::Run { caller_on_stdio } => run::run(site, caller_on_stdio),
        Command::Reload { restart } => reload::run(site, restart, output),
        Command::Packaging(command) => packaging::run(site, command),
        Command::Status => operator::status(site, output),
        Command::Approve { id } => operator::operate(site, Verb::Approve, id, output),
        Command::Deny { id } => operator::operate(site, Verb::Deny, id, output),
        Command::Pause { id } => operator::operate(site, Verb::Pause, id, output),
        Command::Resume { id } => operator::operate(site, Verb::Resume, id, output),
        Command::Cancel { id } => operator::operate(site, Verb::Abort, id, output),
        Command::Reset => operator::order(site, &Request::Reset, output),
        Command::History(args) => history::run(site, &args, output),
        Command::Artifact { session, name } => history::artifact(site, session, &name),
        Command::Acknowledge { id } => operator::order(site, &Request::Acknowledge { id }, output),
        Command::AlarmTest => alarms::test(site, output),
        Command::Replay(args) => replay::run(site, &args, output),
        Command::Forget { session } => history::forget(site, session, output),
        Command::Backup { file } => backup::backup(site, &file, output),
        Command::Restore { file } => backup::restore(site, &file, output),
        Command::Estop => stop::run(site, true, output),
        Command::SafeState => stop::run(site, false, output),
        Command::Eval(args) => eval::run(site, &args, output),
        Command::Plan(args) => plan::run(site, &args, output),
        Command::Safety(SafetyCommand::Report) => report::run(site, output),
        Command::Safety(SafetyCommand::Prove { names }) => prove::run(site, &names),
        Command::Safety(SafetyCommand::Trip { name }) => audit::trip(site, name.as_deref(), output),
        Command::Try { file } => operator::try_task(site, &file, output),
        Command::Capabilities(args) => capabilities::run(chosen.as_deref(), args, output),
        Command::Mcp(args) => mcp::run(chosen.as_deref(), args),
        Command::Ports => probe::ports(output),
        Command::Probe(args) => probe::run(&args, output),
        Command::Read(reading) => channel::read(site, &reading, None, None, output),
        Command::Submit(args) => submit::run(chosen.as_deref(), args, output),
        Command::Abort(args) => tasks::abort(chosen.as_deref(), args, output),
        Command::Fetch(args) => fetch::run(chosen.as_deref(), args, output),
        Command::Tasks(args) => tasks::list(chosen.as_deref(), args, output),
        Command::Watch { reading, every, following, remote } => match &reading.channels[..] {
            [handle] if !handle.contains('.') => tasks::watch(chosen.as_deref(), handle, &following, remote, output),
            _ => channel::read(site, &reading, Some(every), following.timeout, output),
        },
        Command::Write(writing) => channel::write(site, writing, output),
        Command::Driver(command) => driver::run(site, command, output),
        Command::Audit(command) => audit::run(site, &command, output),
    }
}
