//! The control socket, both ends: one JSON request and one JSON reply per line.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{Error, Refusal};
use super::shared::Shared;
use super::stop::{Stop, Wake};
use super::tap::{Record, nanoseconds};
use crate::socket;

const SOCKET: &str = "control.sock";
const MAX_REQUEST_BYTES: usize = 4096;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
enum Request {
    Set { channel: String, value: Value },
    Fault { name: String, on: bool, value: Option<f64> },
    State,
    Tap { on: bool },
    Frames,
}

/// Sends one request to the simulators that run in `folder`.
pub fn request(folder: &Path, request: &Value) -> Result<Value, Error> {
    let path = folder.join(SOCKET);
    let stream = socket::connect(&path).map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => Error::NotRunning(folder.into()),
        _ => Error::io("connect to", &path)(error),
    })?;
    let reply = ask(&stream, request).map_err(Error::io("get a reply from", &path))?;
    match reply["error"].as_str() {
        Some(reason) => Err(Error::Refused(reason.into())),
        None => Ok(reply),
    }
}

fn ask(stream: &UnixStream, request: &Value) -> io::Result<Value> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    send(stream, request)?;
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn send(mut stream: &UnixStream, message: &Value) -> io::Result<()> {
    stream.set_write_timeout(Some(TIMEOUT))?;
    stream.write_all(format!("{message}\n").as_bytes())
}

pub struct Server {
    listener: UnixListener,
    path: PathBuf,
    shared: Arc<Shared>,
    stop: Stop,
}

impl Server {
    pub fn listen(folder: &Path, shared: Arc<Shared>, stop: Stop) -> Result<Self, Error> {
        let path = folder.join(SOCKET);
        let listener = socket::listen(&path).map_err(Error::io("listen at", &path))?;
        Ok(Self { listener, path, shared, stop })
    }

    pub fn run(&self) {
        thread::scope(|scope| {
            loop {
                match self.stop.wait(&self.listener, None) {
                    Wake::Stopped => return,
                    Wake::Idle => {}
                    Wake::Readable => {
                        if let Ok((stream, _)) = self.listener.accept() {
                            // A failed connection concerns only its client, which sees it close.
                            let _ = thread::Builder::new().spawn_scoped(scope, move || self.converse(&stream));
                        }
                    }
                }
            }
        });
    }

    fn converse(&self, mut stream: &UnixStream) -> io::Result<()> {
        let mut pending = Vec::new();
        let mut buffer = [0; 1024];
        while pending.len() <= MAX_REQUEST_BYTES {
            let count = match self.stop.wait(stream, None) {
                Wake::Idle => continue,
                Wake::Readable => stream.read(&mut buffer)?,
                Wake::Stopped => 0,
            };
            if count == 0 {
                return Ok(());
            }
            pending.extend(&buffer[..count]);
            while let Some(end) = pending.iter().position(|&byte| byte == b'\n') {
                let reply = self.obey(&pending[..end]).unwrap_or_else(|refusal| json!({"error": refusal.to_string()}));
                pending.drain(..=end);
                // A script may read the log as soon as it has its reply.
                self.shared.write_log();
                send(stream, &reply)?;
            }
        }
        send(stream, &json!({"error": format!("a request is one line of at most {MAX_REQUEST_BYTES} bytes")}))
    }

    fn obey(&self, line: &[u8]) -> Result<Value, Refusal> {
        let stamp = || json!({"t_ns": nanoseconds(self.shared.now())});
        match serde_json::from_slice(line)? {
            Request::Set { channel, value } => {
                let value = forced_value(&channel, &value)?;
                // Stamped while the bench is held, so no earlier reply can show the change.
                let mut bench = self.shared.bench();
                bench.force(&channel, value).map(|()| stamp())
            }
            Request::Fault { name, on, value } => {
                let mut bench = self.shared.bench();
                bench.set_fault(&name, on, value).map(|()| stamp())
            }
            Request::State => Ok(self.shared.bench().state().into()),
            Request::Tap { on } => {
                self.shared.tap().on = on;
                Ok(stamp())
            }
            Request::Frames => {
                let records = self.shared.tap().drain();
                Ok(json!({"frames": records.iter().map(Record::to_json).collect::<Value>()}))
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

fn forced_value(channel: &str, value: &Value) -> Result<Option<f64>, Refusal> {
    match value {
        Value::Number(number) => Ok(number.as_f64()),
        Value::Bool(on) => Ok(Some(f64::from(*on))),
        Value::String(word) if word == "auto" => Ok(None),
        _ => Err(Refusal::Value { name: channel.into(), expected: "a number in its own unit, or auto".into() }),
    }
}
