//! What every request must pass, what every reply carries, and how a route learns who is asking and what they sent.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use subtle::ConstantTimeEq;

use super::Console;
use super::accounts::Role;
use super::fault::{Fault, Outcome};
use super::logins::Login;

const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_PATIENCE: Duration = Duration::from_secs(5);
const CSRF_HEADER: &str = "x-csrf-token";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
    // With `no-referrer`, browsers would send a null Origin.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub async fn screen(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    let mut response = match admit(&console, &request) {
        Ok(()) => next.run(request).await,
        Err(fault) => fault.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn admit(console: &Console, request: &Request) -> Outcome<()> {
    let host = text(request.headers(), "host");
    if !host.parse().is_ok_and(|host: Authority| console.settings.is_own_host(host.host())) {
        let remedy = "the console doesn't go by this name; add it to `web.hosts` in labharness.toml";
        return Err(Fault::new(StatusCode::MISDIRECTED_REQUEST, remedy));
    }
    let origin = text(request.headers(), "origin");
    let plain = || origin.strip_prefix("http://").filter(|_| console.settings.tls.is_none());
    let is_own = origin.strip_prefix("https://").or_else(plain).is_some_and(|from| from.eq_ignore_ascii_case(host));
    if is_own || request.method().is_safe() && origin.is_empty() {
        return Ok(());
    }
    Err(Fault::forbidden("this request doesn't come from the console's own page, going by its Origin"))
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Browsers share cookies between a host's ports, so the name keeps two sites on one box apart.
fn cookie_name(headers: &HeaderMap) -> String {
    let port = text(headers, "host").parse().ok().and_then(|host: Authority| host.port_u16());
    format!("labharness-{}", port.unwrap_or_default())
}

pub fn set_cookie(headers: &HeaderMap, value: &str, lasts: Duration) -> [(header::HeaderName, String); 1] {
    // The Origin also tells of TLS that ends at a proxy on this box.
    let secure = if text(headers, "origin").starts_with("https:") { "; Secure" } else { "" };
    let (name, seconds) = (cookie_name(headers), lasts.as_secs());
    [(header::SET_COOKIE, format!("{name}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}"))]
}

/// It looks only in memory.
pub fn login_of(console: &Console, headers: &HeaderMap) -> Option<Arc<Login>> {
    let name = cookie_name(headers);
    let mut cookies = text(headers, "cookie").split(';').filter_map(|cookie| cookie.trim().split_once('='));
    cookies.find_map(|(key, value)| console.logins.find(value).filter(|_| key == name))
}

/// Someone who is logged in, and who sent their CSRF token if the request changes anything.
pub struct Viewer(pub Arc<Login>);

/// The same, with the role of operator.
pub struct Operator(pub Arc<Login>);

impl FromRequestParts<Arc<Console>> for Viewer {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Outcome<Self> {
        let login = login_of(console, &parts.headers).ok_or_else(Fault::logged_out)?;
        let has_token = text(&parts.headers, CSRF_HEADER).as_bytes().ct_eq(login.csrf.as_bytes());
        if parts.method.is_safe() || has_token.into() {
            return Ok(Self(login));
        }
        Err(Fault::forbidden("this request lacks the login's CSRF token; reload the page"))
    }
}

impl FromRequestParts<Arc<Console>> for Operator {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Outcome<Self> {
        match Viewer::from_request_parts(parts, console).await? {
            Viewer(login) if login.account.role == Role::Operator => Ok(Self(login)),
            _ => Err(Fault::forbidden("a viewer may only look and stop the rig; ask an operator")),
        }
    }
}

/// A request's body, which is JSON.
pub struct Sent<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<Console>> for Sent<T> {
    type Rejection = Fault;

    async fn from_request(request: Request, _: &Arc<Console>) -> Outcome<Self> {
        let bytes = tokio::time::timeout(BODY_PATIENCE, axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES))
            .await
            .map_err(|_| Fault::new(StatusCode::REQUEST_TIMEOUT, "the request came too slowly; check the network"))?
            .map_err(|_| Fault(StatusCode::PAYLOAD_TOO_LARGE, format!("a request may have {MAX_BODY_BYTES} bytes")))?;
        serde_json::from_slice(&bytes).map(Self).map_err(|fault| {
            Fault(StatusCode::BAD_REQUEST, format!("can't read the request: {:.200}", fault.to_string()))
        })
    }
}
