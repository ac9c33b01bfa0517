//! A private Mosquitto, and a subscriber to all that it carries.

use crate::lab::output_of;
use std::fs;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rumqttc::{Client, Event, MqttOptions, Packet, QoS};
use serde_json::Value;
use tempfile::TempDir;

use crate::lab::until;
use crate::third_party::{Program, free_ports};

pub const PASSWORD: &str = "mosquito-net";

pub struct Mosquitto {
    pub port: u16,
    /// It needs TLS, and the user `box`.
    pub guarded_port: u16,
    pub folder: TempDir,
    program: Option<Program>,
}

impl Mosquitto {
    pub fn start() -> Self {
        let ([port, guarded_port], folder) = (free_ports(), tempfile::tempdir().unwrap());
        super::certify(folder.path());
        output_of(Command::new("mosquitto_passwd").args(["-c", "-b", "users", "box", PASSWORD]).current_dir(&folder));
        let config = format!(
            "user {}\nper_listener_settings true\nlog_type all\nlog_dest file log\n\
             listener {port} 127.0.0.1\nallow_anonymous true\n\
             listener {guarded_port} 127.0.0.1\npassword_file users\ncertfile server.pem\nkeyfile server.key\n",
            super::operator()
        );
        fs::write(folder.path().join("config"), config).unwrap();
        let mut broker = Self { port, guarded_port, folder, program: None };
        broker.start_again();
        broker
    }

    pub fn start_again(&mut self) {
        let mut command = Command::new("/usr/sbin/mosquitto");
        command.args(["-c", "config"]).current_dir(&self.folder).stderr(Stdio::null());
        self.program = Some(Program::serve(&mut command, &[self.port, self.guarded_port]));
    }

    pub fn kill(&mut self) {
        self.program = None;
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.program.as_ref().unwrap().0.id() as i32), signal).unwrap();
    }

    pub fn setting(&self) -> String {
        format!("mqtt = {{ broker = '127.0.0.1:{}', every = '1 s' }}", self.port)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Returns once it has subscribed.
    pub fn subscribe(&self) -> Subscriber {
        let name = format!("test-{}", fastrand::u32(..));
        let (client, mut connection) = Client::new(MqttOptions::new(name, "127.0.0.1", self.port), 8);
        client.subscribe("#", QoS::AtLeastOnce).unwrap();
        connection.iter().map(Result::unwrap).find(|event| matches!(event, Event::Incoming(Packet::SubAck(_))));
        let heard = Arc::<Mutex<Vec<_>>>::default();
        let subscriber = Subscriber { heard: heard.clone(), _client: client };
        std::thread::spawn(move || {
            for event in connection.iter().map_while(Result::ok) {
                if let Event::Incoming(Packet::Publish(message)) = event {
                    heard.lock().unwrap().push((message.topic, serde_json::from_slice(&message.payload).unwrap()));
                }
            }
        });
        subscriber
    }
}

pub struct Subscriber {
    heard: Arc<Mutex<Vec<(String, Value)>>>,
    _client: Client,
}

impl Subscriber {
    /// The messages on the topics that end so.
    pub fn heard(&self, end: &str) -> Vec<Value> {
        let heard = self.heard.lock().unwrap();
        heard.iter().filter(|(topic, _)| topic.ends_with(end)).map(|(_, message)| message.clone()).collect()
    }

    #[track_caller]
    pub fn until(&self, end: &str, fits: impl Fn(&Value) -> bool) -> Value {
        until(end, || self.heard(end).into_iter().find(&fits))
    }
}
