//! Takes connections, and bounds how many there are and how long each may dawdle.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 16 << 10;
/// For a handshake, and for each request's head, which includes the wait for it.
const HEAD_PATIENCE: Duration = Duration::from_secs(10);
/// After this a connection takes no more requests.
const KEEP_FOR: Duration = Duration::from_secs(60);
/// Long enough to plan a task, or to download a long run over a poor link.
const LAST_REPLY_PATIENCE: Duration = Duration::from_secs(600);
const PAUSE_AFTER_FAULT: Duration = Duration::from_millis(100);

/// Where a request came from.
#[derive(Clone, Copy)]
pub struct Client(pub IpAddr);

pub async fn serve(socket: TcpListener, tls: Option<Arc<ServerConfig>>, routes: Router) {
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, from)) = socket.accept().await else {
            sleep(PAUSE_AFTER_FAULT).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        // The oldest gives way, because the newest may be bringing an e-stop.
        if open.len() >= MAX_CONNECTIONS {
            open.pop_front().inspect(|oldest| oldest.abort());
        }
        open.push_back(tokio::spawn(greet(stream, Client(from.ip().to_canonical()), tls.clone(), routes.clone())));
        // In a burst, each gets to speak before it can be pushed out.
        tokio::task::yield_now().await;
    }
}

async fn greet(stream: TcpStream, client: Client, tls: Option<Arc<ServerConfig>>, routes: Router) {
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return converse(stream, client, routes).await };
    if let Ok(Ok(stream)) = timeout(HEAD_PATIENCE, TlsAcceptor::from(tls).accept(stream)).await {
        converse(stream, client, routes).await;
    }
}

/// A failed conversation concerns only its client, which sees the connection close.
async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, client: Client, routes: Router) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(client);
        routes.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_PATIENCE).max_buf_size(MAX_HEAD_BYTES);
    // A tablet may drop off the network just after it has sent an e-stop.
    http.half_close(true);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    if timeout(KEEP_FOR, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LAST_REPLY_PATIENCE, connection).await;
    }
}
