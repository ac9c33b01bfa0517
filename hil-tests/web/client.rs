//! An HTTP client that sends just the headers that a test gives it, as no library would.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::lab::until;

#[derive(Clone)]
pub struct Client {
    pub address: String,
    headers: BTreeMap<&'static str, String>,
    tls: Option<Arc<rustls::ClientConfig>>,
}

pub struct Reply {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn refused(&self, status: u16, words: &str) {
        assert!(self.status == status && self.body.contains(words), "{}: {}", self.status, self.body);
    }
}

fn join_chunks(mut rest: &str) -> String {
    let mut whole = String::new();
    loop {
        let (size, after) = rest.split_once("\r\n").expect("the body was cut off");
        let (chunk, after) = after.split_at(usize::from_str_radix(size, 16).unwrap());
        if chunk.is_empty() {
            return whole;
        }
        whole += chunk;
        rest = &after[2..];
    }
}

impl Client {
    pub fn of(url: &str) -> Self {
        let address = url.split_once("://").unwrap().1.to_owned();
        Self { headers: [("Host", address.clone()), ("Origin", url.into())].into(), address, tls: None }
    }

    pub fn trusting(self, certificate: &str) -> Self {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()).unwrap();
        #[allow(deprecated, reason = "it is the provider that the program has")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        Self { tls: Some(Arc::new(builder.unwrap().with_root_certificates(roots).with_no_client_auth())), ..self }
    }

    /// An empty value leaves the header out.
    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name, value.into());
        client
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "")
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.send("POST", path, &body.to_string())
    }

    pub fn request(&self, method: &str, path: &str, body: &str) -> String {
        let headers = self.headers.iter().filter(|(_, value)| !value.is_empty());
        let headers: String = headers.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!(
            "{method} {path} HTTP/1.1\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    }

    /// Sends this text, and leaves the connection open.
    pub fn begin(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }

    fn send(&self, method: &str, path: &str, body: &str) -> Reply {
        let request = self.request(method, path, body);
        let Some(tls) = &self.tls else { return Self::reply(self.begin(&request)) };
        let connection = rustls::ClientConnection::new(tls.clone(), "localhost".try_into().unwrap()).unwrap();
        let mut stream = rustls::StreamOwned::new(connection, self.begin(""));
        stream.write_all(request.as_bytes()).unwrap();
        Self::reply(stream)
    }

    /// Its status is 0 if the connection closed without one.
    pub fn reply(mut stream: impl Read) -> Reply {
        let mut bytes = Vec::new();
        // A server that leaves part of a request unread ends with a reset.
        let _ = stream.read_to_end(&mut bytes);
        let text = String::from_utf8_lossy(&bytes);
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_default();
        let status = head.split(' ').nth(1).map_or(0, |code| code.parse().unwrap());
        let body = if head.contains("transfer-encoding: chunked") { join_chunks(body) } else { body.into() };
        Reply { status, head: head.into(), body }
    }

    pub fn log_in(&mut self, name: &str, password: &str) -> Reply {
        let reply = self.post("/api/login", json!({"name": name, "password": password}));
        if reply.status == 200 {
            self.headers.insert("Cookie", reply.header("set-cookie").split(';').next().unwrap().into());
            self.headers.insert("X-CSRF-Token", reply.ok()["user"]["csrf"].as_str().unwrap().into());
        }
        reply
    }

    #[track_caller]
    pub fn status_when(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        until(what, || {
            let reply = Some(self.get("/api/status")).filter(|reply| reply.status != 503)?;
            Some(reply.ok()["seen"]["status"].take()).filter(&holds)
        })
    }

    /// Previews and submits a task, and gives its session's id.
    pub fn submit(&self, draft: Value) -> String {
        let preview = self.post("/api/preview", draft).ok();
        self.post("/api/submit", json!({"preview": preview["preview"]})).ok()["session_id"].as_str().unwrap().into()
    }

    /// The digest of what the first session asks, once it asks something.
    pub fn question(&self, session: &str, waiting_for: &str) -> Value {
        let asks = |it: &Value| it["session_id"] == session && it["waiting_for"] == waiting_for;
        self.status_when(waiting_for, |status| asks(&status["sessions"][0]))["sessions"][0]["question"]["digest"].take()
    }

    pub fn control(&self, verb: &str, session: &str, digest: &Value) -> Reply {
        self.post("/api/control", json!({"verb": verb, "session": session, "digest": digest}))
    }
}
