//! A webhook's server, which keeps what is posted to it.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use crate::lab::until;

/// The part of each URL that must stay out of logs.
pub const SECRET: &str = "s3cr3t-path";

#[derive(Default)]
struct Book {
    posts: Vec<Value>,
    /// The status, and any headers, of the next replies. After these it says 200.
    replies: VecDeque<String>,
}

pub struct Hook {
    pub url: String,
    book: Arc<Mutex<Book>>,
}

impl Hook {
    pub fn start() -> Self {
        Self::serve(None)
    }

    pub fn over_tls(folder: &Path) -> Self {
        super::certify(folder);
        #[allow(deprecated, reason = "ring is the provider that the build has")]
        let builder = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let config = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth().with_single_cert(
            vec![CertificateDer::from_pem_file(folder.join("server.pem")).unwrap()],
            PrivateKeyDer::from_pem_file(folder.join("server.key")).unwrap(),
        );
        Self::serve(Some(config.unwrap().into()))
    }

    fn serve(tls: Option<Arc<ServerConfig>>) -> Self {
        let (listener, book) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Book>>::default());
        let scheme = if tls.is_some() { "https" } else { "http" };
        let hook = Self { url: format!("{scheme}://{}/{SECRET}", listener.local_addr().unwrap()), book: book.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = match &tls {
                    Some(tls) => answer(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream), &book),
                    None => answer(stream, &book),
                };
            }
        });
        hook
    }

    pub fn setting(&self) -> String {
        format!("webhooks.chat.url = '{}'", self.url)
    }

    pub fn will_reply(&self, reply: &str) {
        self.book.lock().unwrap().replies.push_back(reply.into());
    }

    pub fn posts(&self) -> Vec<Value> {
        self.book.lock().unwrap().posts.clone()
    }

    /// What has been posted of the alarms of one kind.
    pub fn events(&self, kind: &str) -> Vec<String> {
        let posts = self.posts().into_iter().filter(|post| post["alarm"]["kind"] == kind);
        posts.map(|post| post["event"].as_str().unwrap().into()).collect()
    }

    #[track_caller]
    pub fn until(&self, event: &str, kind: &str) -> Value {
        until(event, || self.posts().into_iter().find(|post| post["event"] == event && post["alarm"]["kind"] == kind))
    }
}

fn answer(stream: impl Read + Write, book: &Mutex<Book>) -> io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head)? > 2 {}
    let head = head.to_lowercase();
    let is_right = head.starts_with(&format!("post /{SECRET} ")) && head.contains("content-type: application/json");
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body)?;
    let mut book = book.lock().unwrap();
    book.posts.push(if is_right { serde_json::from_slice(&body)? } else { head.into() });
    let reply = book.replies.pop_front().unwrap_or("200 OK".into());
    write!(stream.get_mut(), "HTTP/1.1 {reply}\r\nContent-Length: 0\r\n\r\n")?;
    stream.get_mut().flush()
}
