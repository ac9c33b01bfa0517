//! Serves `/metrics` and `/health`. It asks for no login, so it changes nothing and gives only what outsiders may see.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time;

use super::outlet::Standing;
use super::{Monitor, metrics};

/// For a whole connection, which carries one request.
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);
/// Past this the oldest is dropped, so that idle clients can't keep a health check out.
const MAX_CLIENTS: usize = 16;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// Goes on trying for a port that is taken.
pub async fn serve(address: SocketAddr, monitor: &Monitor, standing: &Standing) {
    let listener = loop {
        match TcpListener::bind(address).await {
            Ok(listener) => break listener,
            Err(fault) => {
                standing.set(Some(format!("can't listen on {address}: {fault}; free it, or change `listen`")))
            }
        }
        time::sleep(RETRY_AFTER).await;
    };
    standing.set(None);
    let pages = Router::new().route("/metrics", get(scrape)).route("/health", get(health)).with_state(monitor.clone());
    let mut clients = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            time::sleep(RETRY_AFTER / 10).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() == MAX_CLIENTS {
            clients.pop_front().inspect(JoinHandle::abort);
        }
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(pages.clone()));
        clients.push_back(tokio::spawn(time::timeout(CLIENT_PATIENCE, connection)));
        // A client that has its request ready is served before a burst of others can push it out.
        tokio::task::yield_now().await;
    }
}

async fn scrape(State(monitor): State<Monitor>) -> Response {
    let parts: Vec<_> = monitor.parts().map(|part| (part.name.clone(), part.trouble().is_none())).collect();
    match metrics::render(&monitor.0.site, &monitor.picture(), &parts) {
        Ok(page) => ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page).into_response(),
        Err(fault) => (StatusCode::INTERNAL_SERVER_ERROR, fault.to_string()).into_response(),
    }
}

async fn health(State(monitor): State<Monitor>) -> Response {
    let reasons = monitor.look().alarms.faults();
    let status = if reasons.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let body = json!({"healthy": reasons.is_empty(), "reasons": reasons});
    (status, [(header::CONTENT_TYPE, "application/json")], format!("{body}\n")).into_response()
}
