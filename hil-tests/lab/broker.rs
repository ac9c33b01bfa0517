//! Private RabbitMQs on loopback: one for all tests, with a vhost for each, and more for tests that kill them.
//!
//! Each ends when it is dropped, or when the tests' process does.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, RwLock};

use serde_json::json;

use super::{output_of, until};

const VHOSTS: usize = 150;
const USERS: [&str; 3] = ["box", "alpha", "beta"];
pub const PASSWORD: &str = "open-sesame";

static SHARED: LazyLock<Arc<Broker>> = LazyLock::new(|| {
    let broker = Broker::new(1, VHOSTS);
    broker.start(&[0]);
    broker
});
static NEXT_VHOST: AtomicUsize = AtomicUsize::new(0);
/// An alarm blocks the whole broker, so the test that raises one runs alone.
static USE: RwLock<()> = RwLock::new(());

/// Below the ranges that the kernel and `init` hand out, so that it stays free while its node is down.
fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..10_000).into());
    let candidate = || 10_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 10_000) as u16;
    until("a free port", || Some(candidate()).filter(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()))
}

struct Node {
    port: u16,
    tls_port: u16,
    cluster_port: u16,
}

impl Node {
    fn listens(&self) -> [bool; 3] {
        [self.port, self.tls_port, self.cluster_port].map(|port| TcpStream::connect(("127.0.0.1", port)).is_ok())
    }
}

pub struct Broker {
    folder: PathBuf,
    nodes: Vec<Node>,
    script: Mutex<Option<Child>>,
}

impl Broker {
    fn new(nodes: usize, vhosts: usize) -> Arc<Self> {
        let folder = tempfile::Builder::new().prefix("labharness-broker-").tempdir().unwrap().keep();
        let vhosts = || (0..vhosts).map(|number| format!("test-{number}"));
        let everything = |vhost: String| {
            USERS.map(|user| json!({"user": user, "vhost": vhost, "configure": ".*", "write": ".*", "read": ".*"}))
        };
        let definitions = json!({
            "users": USERS.map(|name| json!({"name": name, "password": PASSWORD, "tags": ""})),
            "vhosts": vhosts().map(|name| json!({"name": name})).collect::<Vec<_>>(),
            "permissions": vhosts().flat_map(everything).collect::<Vec<_>>(),
        });
        fs::write(folder.join("definitions.json"), definitions.to_string()).unwrap();
        let node = |_| Node { port: free_port(), tls_port: free_port(), cluster_port: free_port() };
        let broker = Self { folder, nodes: (0..nodes).map(node).collect(), script: Mutex::default() };
        broker.certify_itself(false);
        Arc::new(broker)
    }

    /// Returns once these nodes take connections. Node 0 must be the first ever started, and alone.
    pub fn start(&self, nodes: &[usize]) {
        let mut script = self.script.lock().unwrap();
        match &*script {
            None => *script = Some(self.serve()),
            Some(script) => nodes.iter().for_each(|node| tell(script, "start", *node)),
        }
        until("RabbitMQ to start", || {
            let has_ended = script.as_mut().unwrap().try_wait().unwrap().is_some();
            assert!(!has_ended, "RabbitMQ didn't start; scripts/test installs it");
            nodes.iter().all(|node| self.nodes[*node].listens() == [true; 3]).then_some(())
        });
    }

    fn serve(&self) -> Child {
        let mut ports: Vec<_> = self.nodes.iter().flat_map(|it| [it.port, it.tls_port, it.cluster_port]).collect();
        ports.insert(3, free_port());
        let mut script = self.script();
        script.arg("serve").args(ports.iter().map(u16::to_string));
        script.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap()
    }

    /// With SIGKILL.
    pub fn kill(&self, node: usize) {
        tell(self.script.lock().unwrap().as_ref().unwrap(), "kill", node);
        until("RabbitMQ to die", || (self.nodes[node].listens() == [false; 3]).then_some(()));
    }

    /// Writes a certificate for `name` and its key, as `stem` with `.pem` and `.key` added.
    pub fn certify(&self, name: &str, stem: &Path, is_expired: bool) {
        output_of(self.script().args(["certify", name]).arg(stem).args(is_expired.then_some("expired")));
    }

    /// A running broker goes on using the certificate that it has cached.
    pub fn certify_itself(&self, is_expired: bool) {
        self.certify("localhost", &self.folder.join("server"), is_expired);
    }

    fn script(&self) -> Command {
        let mut command = Command::new("bash");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/private-broker")).arg(&self.folder);
        command
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // Waiting closes the script's input.
        match self.script.get_mut().unwrap_or_else(PoisonError::into_inner) {
            Some(script) => _ = script.wait(),
            None => _ = fs::remove_dir_all(&self.folder),
        }
    }
}

fn tell(script: &Child, verb: &str, node: usize) {
    script.stdin.as_ref().unwrap().write_all(format!("{verb} {node}\n").as_bytes()).unwrap();
}

pub struct Vhost {
    pub name: String,
    pub broker: Arc<Broker>,
    /// Whether callers declare quorum queues.
    pub has_quorum_queues: bool,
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

    /// On a new broker of this many nodes, none of them started yet.
    pub fn on_its_own_broker(nodes: usize) -> Self {
        Self { name: "test-0".into(), broker: Broker::new(nodes, 1), has_quorum_queues: false, _use: Box::new(()) }
    }

    fn holding(lock: Box<dyn std::any::Any>) -> Self {
        let number = NEXT_VHOST.fetch_add(1, Ordering::Relaxed);
        assert!(number < VHOSTS, "raise VHOSTS");
        Self { name: format!("test-{number}"), broker: SHARED.clone(), has_quorum_queues: false, _use: lock }
    }

    pub fn port(&self) -> u16 {
        self.broker.nodes[0].port
    }

    pub fn tls_port(&self) -> u16 {
        self.broker.nodes[0].tls_port
    }

    pub fn authority(&self) -> PathBuf {
        self.broker.folder.join("ca.pem")
    }

    pub fn url(&self, user: &str) -> String {
        self.urls(user).remove(0)
    }

    /// One for each node.
    pub fn urls(&self, user: &str) -> Vec<String> {
        let url = |node: &Node| format!("amqp://{user}:{PASSWORD}@127.0.0.1:{}/{}", node.port, self.name);
        self.broker.nodes.iter().map(url).collect()
    }

    /// Runs `rabbitmqctl`.
    pub fn control(&self, arguments: &[&str]) -> String {
        output_of(self.broker.script().arg("ctl").args(arguments))
    }

    /// Makes requests as `user`, on a confirming channel of a new connection.
    pub fn attempt<T>(
        &self,
        user: &str,
        requests: impl AsyncFnOnce(&lapin::Channel) -> lapin::Result<T>,
    ) -> lapin::Result<T> {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let connection = lapin::Connection::connect(&self.url(user), Default::default()).await?;
            let channel = connection.create_channel().await?;
            channel.confirm_select(Default::default()).await?;
            let outcome = requests(&channel).await;
            let _ = connection.close(200, "done".into()).await;
            outcome
        })
    }
}
