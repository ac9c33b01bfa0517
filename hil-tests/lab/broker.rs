//! One private RabbitMQ on loopback for all tests, with a vhost for each. It ends when the tests' process does.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, PoisonError, RwLock};

use serde_json::json;

use super::until;

const VHOSTS: usize = 64;
const USERS: [&str; 3] = ["box", "alpha", "beta"];
pub const PASSWORD: &str = "open-sesame";

static BROKER: LazyLock<Broker> = LazyLock::new(Broker::start);
static NEXT_VHOST: AtomicUsize = AtomicUsize::new(0);
/// An alarm blocks the whole broker, so the test that raises one runs alone.
static USE: RwLock<()> = RwLock::new(());

struct Broker {
    folder: PathBuf,
    port: u16,
    tls_port: u16,
    _script: Child,
}

impl Broker {
    fn start() -> Self {
        let folder = tempfile::Builder::new().prefix("labharness-broker-").tempdir().unwrap().keep();
        let listeners = [(); 4].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [port, tls_port, cluster_port, epmd_port] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let vhosts = || (0..VHOSTS).map(|number| format!("test-{number}"));
        let everything = |vhost: String| {
            USERS.map(|user| json!({"user": user, "vhost": vhost, "configure": ".*", "write": ".*", "read": ".*"}))
        };
        let definitions = json!({
            "users": USERS.map(|name| json!({"name": name, "password": PASSWORD, "tags": ""})),
            "vhosts": vhosts().map(|name| json!({"name": name})).collect::<Vec<_>>(),
            "permissions": vhosts().flat_map(everything).collect::<Vec<_>>(),
        });
        fs::write(folder.join("definitions.json"), definitions.to_string()).unwrap();
        let mut script = script(&folder);
        script.arg("serve").args([port, tls_port, cluster_port, epmd_port].map(|port| port.to_string()));
        let mut script = script.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        until("RabbitMQ to start", || {
            assert!(script.try_wait().unwrap().is_none(), "RabbitMQ didn't start; scripts/test installs it");
            TcpStream::connect(("127.0.0.1", port)).and(TcpStream::connect(("127.0.0.1", tls_port))).ok()
        });
        Self { folder, port, tls_port, _script: script }
    }
}

fn script(folder: &Path) -> Command {
    let mut command = Command::new("bash");
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/private-broker")).arg(folder);
    command
}

pub struct Vhost {
    name: String,
    _use: Box<dyn std::any::Any>,
}

impl Vhost {
    pub fn new() -> Self {
        Self::holding(Box::new(USE.read().unwrap_or_else(PoisonError::into_inner)))
    }

    /// On a broker that no other test is using.
    pub fn alone() -> Self {
        Self::holding(Box::new(USE.write().unwrap_or_else(PoisonError::into_inner)))
    }

    fn holding(lock: Box<dyn std::any::Any>) -> Self {
        let number = NEXT_VHOST.fetch_add(1, Ordering::Relaxed);
        assert!(number < VHOSTS, "raise VHOSTS");
        Self { name: format!("test-{number}"), _use: lock }
    }

    pub fn port(&self) -> u16 {
        BROKER.port
    }

    pub fn tls_port(&self) -> u16 {
        BROKER.tls_port
    }

    pub fn authority(&self) -> PathBuf {
        BROKER.folder.join("ca.pem")
    }

    pub fn url(&self, user: &str) -> String {
        format!("amqp://{user}:{PASSWORD}@127.0.0.1:{}/{}", self.port(), self.name)
    }

    /// Runs `rabbitmqctl`.
    pub fn control(&self, arguments: &[&str]) -> String {
        let output = script(&BROKER.folder).arg("ctl").args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}
