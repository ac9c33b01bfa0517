//! Accounts, logins, and who may do what from where.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use serde_json::json;

use super::{Console, PASSWORD, user};
use crate::lab::{READ, Site, steps, until};

const ANY_SESSION: &str = "00000000-0000-4000-8000-000000000000";

#[test]
fn accounts_are_kept_hashed_and_private_without_a_daemon() {
    let site = Site::simulated(1, &[]);
    let refusal = |arguments: &[&str], password| String::from_utf8(user(&site, arguments, password).stderr).unwrap();
    assert!(refusal(&["add", "night"], "short").contains("needs 10 to 256 characters"));
    assert!(refusal(&["add", "web:root"], PASSWORD).contains("a name has"));
    assert!(refusal(&["password", "night"], PASSWORD).contains("no account `night`"));
    assert!(user(&site, &["add", "Night", "--role", "viewer"], PASSWORD).status.success());
    assert!(refusal(&["add", "night"], PASSWORD).contains("exists already"));
    assert_eq!(site.json(&["user", "list"]), json!({"users": [{"name": "night", "role": "viewer"}]}));
    assert_eq!(site.path("state/accounts.json").metadata().unwrap().mode() & 0o777, 0o600);
    assert!(!site.state_holds(PASSWORD));
    site.ok(&["user", "remove", "night"]);
    assert_eq!(site.json(&["user", "list"]), json!({"users": []}));
}

#[test]
fn root_leaves_the_accounts_to_the_owner_of_the_state() {
    const SERVICE: u32 = 65534;
    if !nix::unistd::Uid::effective().is_root() {
        return println!("skipped: it needs root");
    }
    let site = Site::simulated(1, &[]);
    std::fs::set_permissions(site.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::create_dir_all(site.path("state")).unwrap();
    chown(site.path("state"), Some(SERVICE), Some(SERVICE)).unwrap();
    assert!(user(&site, &["add", "night"], PASSWORD).status.success());
    let owners: Vec<_> = site.state_files().iter().map(|file| file.metadata().unwrap().uid()).collect();
    assert_eq!(owners, [SERVICE; 2]);
}

#[test]
fn a_login_ends_at_logout_and_with_its_password_or_account() {
    let console = Console::start();
    let (first, second) = (console.logged_in("operator"), console.logged_in("operator"));
    first.post("/api/logout", json!({})).ok();
    first.get("/api/rig").refused(401, "log in");
    second.get("/api/rig").ok();

    assert!(user(&console.site, &["password", "operator"], "another password").status.success());
    second.post("/api/control", json!({"verb": "reset"})).refused(401, "log in");
    let mut third = console.stranger();
    third.log_in("operator", PASSWORD).refused(401, "is wrong");
    third.log_in("operator", "another password").ok();
    console.site.ok(&["user", "remove", "operator"]);
    until("the login to end", || (third.get("/api/status").status == 401).then_some(()));
}

#[test]
fn a_login_expires_and_its_cookie_is_kept_from_scripts_and_other_sites() {
    let console = Console::start_with("login_lasts = \"2 s\"", |_| ());
    let mut client = console.stranger();
    let reply = client.log_in("viewer", PASSWORD);
    assert!(reply.header("set-cookie").ends_with("; Max-Age=2; Path=/; HttpOnly; SameSite=Strict"));
    until("the login to expire", || (client.get("/api/rig").status == 401).then_some(()));
}

#[test]
fn wrong_passwords_are_throttled_and_their_hashes_leave_no_memory_behind() {
    let console = Console::start();
    let heap_kb = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", console.site.daemon_id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim().trim_end_matches(" kB").parse::<i64>().unwrap()
    };
    let (mut client, before) = (console.stranger(), heap_kb());
    client.log_in("nobody-at-all", PASSWORD).refused(401, "the name or the password is wrong");
    for _ in 0..5 {
        client.log_in("operator", "a wrong guess").refused(401, "the name or the password is wrong");
    }
    client.log_in("operator", PASSWORD).refused(429, "try again in");
    client.log_in("viewer", PASSWORD).ok();
    assert!(heap_kb() - before < 5000, "from {before} kB to {} kB", heap_kb());
    assert!(!console.site.read("run.log").contains("nobody-at-all"));
}

#[test]
fn a_change_needs_the_token_and_the_consoles_own_origin_and_host() {
    let console = Console::start_with("hosts = [\"Furnace.test\"]", |_| ());
    let (operator, reset) = (console.logged_in("operator"), || json!({"verb": "reset"}));
    let others_token = console.logged_in("viewer").get("/api/login").ok()["user"]["csrf"].take();
    console.site.ok(&["estop"]);
    for token in ["", others_token.as_str().unwrap()] {
        operator.with("X-CSRF-Token", token).post("/api/control", reset()).refused(403, "CSRF");
    }
    for origin in ["", "null", "http://elsewhere.test", "http://127.0.0.1:1"] {
        for path in ["/api/control", "/api/login", "/api/estop"] {
            operator.with("Origin", origin).post(path, reset()).refused(403, "Origin");
        }
    }
    for host in ["", "elsewhere.test", "localhost.elsewhere.test"] {
        let rebound = operator.with("Host", host).with("Origin", &format!("http://{host}"));
        rebound.get("/").refused(421, "web.hosts");
        rebound.post("/api/control", reset()).refused(421, "web.hosts");
    }
    assert_eq!(console.site.latched(), ["estop"]);

    for host in ["furnace.test:8750", "localhost", "[::1]:9"] {
        let page = operator.with("Host", host).with("Origin", "").get("/");
        assert_eq!(page.status, 200, "{host}");
        assert!(page.header("content-security-policy").starts_with("default-src 'none'; script-src 'self';"));
    }
    until("the reset", || (operator.post("/api/control", reset()).status == 200).then_some(()));
    assert!(console.site.latched().is_empty());
}

#[test]
fn a_stranger_may_only_stop_the_rig_and_a_viewer_may_also_look() {
    let console = Console::start();
    let (stranger, viewer) = (console.stranger(), console.logged_in("viewer"));
    for path in ["rig", "status", "trend", "history"] {
        stranger.get(&format!("/api/{path}")).refused(401, "log in");
        until(path, || (viewer.get(&format!("/api/{path}")).status == 200).then_some(()));
    }
    for path in ["plot", "files/result.json"] {
        stranger.get(&format!("/api/tasks/{ANY_SESSION}/{path}")).refused(401, "log in");
    }
    let changes = [
        ("/api/control", json!({"verb": "reset"})),
        ("/api/preview", steps(&[READ])),
        ("/api/submit", json!({"preview": ANY_SESSION})),
    ];
    for (path, body) in changes {
        stranger.post(path, body.clone()).refused(401, "log in");
        viewer.post(path, body).refused(403, "ask an operator");
    }
    for (client, name) in [(stranger, "web:anonymous@127.0.0.1"), (viewer, "web:viewer")] {
        client.with("X-CSRF-Token", "").post("/api/estop", json!({})).ok();
        assert_eq!(console.site.json(&["status"])["trips"][0]["message"], format!("{name} stopped the rig"));
        console.site.ok(&["reset"]);
    }
}
