//! Runs the scenarios of `scenarios.js` in Chromium, each on a rig of its own, and then looks at the bench.
//!
//! With `LABHARNESS_SCREENSHOTS=DIR` they leave pictures there, at desktop and tablet size.

use std::process::Command;
use std::sync::{Mutex, PoisonError};

use super::{Console, PASSWORD};

fn play(scenario: &str, prepare: impl FnOnce(&mut crate::lab::Site)) -> Console {
    // Several browsers at once would starve the other tests' rigs.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let root = env!("CARGO_MANIFEST_DIR");
    assert!(Command::new(format!("{root}/scripts/page")).arg("install").status().unwrap().success());
    let console = Console::start_with("", prepare);
    let played = Command::new("node")
        .args([&format!("{root}/hil-tests/web/scenarios.js"), scenario])
        .envs([("CONSOLE_URL", console.url.as_str()), ("CONSOLE_PASSWORD", PASSWORD)])
        .envs([("LABHARNESS", env!("CARGO_BIN_EXE_labharness").into()), ("SITE", console.site.path(""))])
        .env("DAEMON_ID", console.site.daemon_id().to_string())
        .output()
        .expect("the browser tests need Node.js");
    assert!(played.status.success(), "{}", String::from_utf8_lossy(&played.stderr));
    console
}

#[test]
fn an_operator_submits_approves_watches_stops_resets_and_downloads_a_report() {
    let console = play("a whole run", |_| ());
    console.site.until_safe();
    assert!(console.site.written("furnace.setpoint").contains(&600.0) && console.site.latched().is_empty());
    for event in ["approved", "paused", "resumed", "reset", "acknowledged"] {
        assert_eq!(console.audited(event), ["web:operator"], "{event}");
    }
}

#[test]
fn a_wrong_password_is_refused_and_the_login_screen_can_stop_the_rig() {
    assert_eq!(play("a wrong password", |_| ()).site.latched(), ["estop"]);
}

#[test]
fn a_silent_sensor_and_a_lost_connection_look_stale() {
    play("a lost connection", |_| ());
}

#[test]
fn markup_in_an_intent_stays_text() {
    play("markup in an intent", |_| ());
}

#[test]
fn prompts_are_confirmed_and_an_abort_needs_confirming() {
    let in_person = |site: &mut crate::lab::Site| site.edit("labharness.toml", "confirms_loading = true", "");
    let console = play("prompts and an abort", in_person);
    assert_eq!([console.audited("aborted"), console.audited("unloaded")], [["web:operator"]; 2]);
}
