//! Logging in and out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;

use super::Console;
use super::door::{self, Sent, Viewer};
use super::fault::{Fault, Outcome, reply};
use super::listener::Client;
use super::logins::Login;
use super::password::Password;
use super::throttle::Guesser;

/// With one hash at a time, this bounds the guesses, the log lines and the processor time of all clients together.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
pub struct Credentials {
    name: String,
    password: String,
}

/// Anyone may learn which rig this is, as they should before they stop it.
pub async fn whoami(State(console): State<Arc<Console>>, headers: HeaderMap) -> Response {
    describe(&console, door::login_of(&console, &headers).as_deref())
}

fn describe(console: &Console, login: Option<&Login>) -> Response {
    let user = login.map(|login| json!({"name": login.name, "role": login.account.role, "csrf": login.csrf}));
    reply(json!({"callee": console.site.config.callee, "simulated": console.site.is_simulated(), "user": user}))
}

pub async fn log_in(
    State(console): State<Arc<Console>>,
    Extension(Client(address)): Extension<Client>,
    headers: HeaderMap,
    Sent(Credentials { name, password }): Sent<Credentials>,
) -> Outcome {
    let (own, guesser) = (console.clone(), (address, name.trim().parse().ok()));
    // Outside the lane too, so that someone who must wait takes no place in it.
    check_throttle(&console, &guesser)?;
    let login = console.lanes.hashes.run(move || verify(&own, guesser, &password)).await?;
    let cookie = door::set_cookie(&headers, &login.cookie, console.logins.lasts);
    Ok((cookie, describe(&console, Some(&login))).into_response())
}

fn check_throttle(console: &Console, guesser: &Guesser) -> Outcome<()> {
    console.throttle.wait(guesser, Instant::now()).map_or(Ok(()), |wait| {
        let message = format!("too many wrong passwords; try again in {} s", wait.as_secs() + 1);
        Err(Fault(StatusCode::TOO_MANY_REQUESTS, message))
    })
}

fn verify(console: &Console, guesser: Guesser, password: &str) -> Outcome<Arc<Login>> {
    check_throttle(console, &guesser)?;
    let broken = |fault: anyhow::Error| {
        tracing::error!("nobody can log in to the web console: {fault:#}");
        std::thread::sleep(PAUSE_AFTER_FAILURE);
        Fault::new(StatusCode::INTERNAL_SERVER_ERROR, "the accounts can't be used; see the daemon's log")
    };
    let mut roll = console.accounts.read().map_err(broken)?;
    if roll.is_empty() {
        let remedy = "there are no accounts yet; on the box, run `labharness user add NAME`";
        return Err(Fault::new(StatusCode::UNAUTHORIZED, remedy));
    }
    let (address, found) = (guesser.0, guesser.1.as_ref().and_then(|name| roll.remove_entry(name)));
    let kept = found.as_ref().map_or_else(Password::unmatchable, |(_, account)| account.argon2id.clone());
    match (kept.matches(password), found) {
        (true, Some((name, account))) => {
            tracing::info!("web:{name} logged in from {address}");
            console.throttle.forgive(&guesser);
            console.logins.begin(name, account).map_err(|fault| broken(fault.into()))
        }
        (_, found) => {
            // An unknown name isn't logged, since it may be a password in the wrong box.
            let whom = found.map_or("an unknown name".into(), |(name, _)| format!("web:{name}"));
            tracing::warn!("a wrong password for {whom}, from {address}");
            console.throttle.fail(guesser, Instant::now());
            std::thread::sleep(PAUSE_AFTER_FAILURE);
            Err(Fault::new(StatusCode::UNAUTHORIZED, "the name or the password is wrong"))
        }
    }
}

pub async fn log_out(State(console): State<Arc<Console>>, Viewer(login): Viewer, headers: HeaderMap) -> Response {
    console.logins.end(&login);
    (door::set_cookie(&headers, "", Duration::ZERO), describe(&console, None)).into_response()
}
