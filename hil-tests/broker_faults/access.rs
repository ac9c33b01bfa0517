//! Client certificates and permissions.

use crate::lab::output_of;
use std::fs;
use std::process::Command;

use lapin::Channel;
use serde_json::json;

use super::*;
use crate::lab::broker::PASSWORD;
use crate::lab::caller::Caller;

const CERTIFICATE: &str = "certificate_file = \"box.pem\"\nkey_file = \"box.key\"";

#[test]
fn a_client_certificate_logs_in_and_is_renewed_without_a_restart() {
    let vhost = Vhost::new();
    let mut site = site_for(&format!("{}?auth_mechanism=external", vhost.url("box")));
    use_tls(&site, &vhost);
    site.edit(CONFIG, "password_file = \"broker.password\"", CERTIFICATE);
    vhost.broker.certify("box", &site.path("box"), false);
    site.start_daemon();
    until_connected(&site);
    let lab = Lab { caller: Caller::connect(&vhost, "alpha"), site, vhost };
    let session = lab.holding(&[heat(100.0)]);

    lab.vhost.broker.certify("box", &lab.site.path("box"), true);
    lab.vhost.control(&["close_all_connections", "-p", &lab.vhost.name, "for a test"]);
    until_down(&lab.site, "this box's certificate has expired");
    stir_up_events(&lab.site, &session);
    lab.vhost.broker.certify("box", &lab.site.path("box"), false);
    finish_undisturbed(&lab, &session);
}

#[test]
fn check_takes_keys_as_openssl_writes_them_and_explains_the_rest() {
    let site = Site::simulated(1, &["--broker", "amqps://box@127.0.0.1/lab"]);
    let openssl = |line: &str| output_of(Command::new("openssl").args(line.split(' ')).current_dir(site.path("")));
    let complaint = |expected: &str| {
        let complaint = site.fails(&["check"]);
        assert!(complaint.contains(expected), "{complaint}");
    };
    add_to_broker_table(&site, CERTIFICATE);
    complaint("can't read box.pem");
    for (new_key, label) in [
        ("genrsa -traditional -out box.key 2048", "BEGIN RSA PRIVATE KEY"),
        ("genpkey -algorithm ed25519 -out box.key", "BEGIN PRIVATE KEY"),
        ("ecparam -genkey -name prime256v1 -out box.key", "BEGIN EC PRIVATE KEY"),
    ] {
        openssl(new_key);
        openssl("req -x509 -key box.key -subj /CN=box -out box.pem");
        assert!(site.read("box.key").contains(label));
        site.ok(&["check"]);
    }
    fs::rename(site.path("box.key"), site.path("plain.key")).unwrap();
    for (new_key, expected) in [
        ("pkey -in plain.key -aes128 -passout pass:secret -out box.key", "needs a passphrase"),
        ("ec -in plain.key -aes128 -passout pass:secret -out box.key", "needs a passphrase"),
        ("pkey -in plain.key -pubout -out box.key", "holds no private key"),
        ("genrsa -out box.key 1024", "RSA of 2048"),
        ("ecparam -genkey -name prime256v1 -out box.key", "matching pair"),
    ] {
        openssl(new_key);
        complaint(expected);
    }
    site.edit(CONFIG, "key_file = \"box.key\"", "");
    complaint("set both or neither");
    site.edit(CONFIG, "\"amqps://box@127.0.0.1/lab\"", "[\"amqps://box@127.0.0.1/lab\", \"amqp://box@127.0.0.1/lab\"]");
    complaint("mixes amqp:// and amqps://");
}

#[test]
fn callers_that_the_box_may_not_publish_to_hold_up_no_other() {
    let lab = Lab::start();
    let permit =
        |keys| lab.vhost.control(&["set_topic_permissions", "-p", &lab.vhost.name, "box", "hcp.events", keys, ""]);
    permit(r"^alpha\.");
    until_connected(&lab.site);
    let beta = Caller::connect(&lab.vhost, "beta");
    let sent = beta.submit(&steps(&[ARGON]));
    until_link(&lab.site, |status| status.starts_with("connected; ") && status.contains("`beta` are kept"));

    let mut stranger = lab.caller.envelope("task_submit", None, steps(&[ARGON]));
    stranger["payload"]["caller_id"] = json!("stranger");
    lab.caller.publish(stranger.to_string().as_bytes(), true);
    let unsigned = lab.caller.envelope("task_submit", None, steps(&[ARGON]));
    lab.caller.publish(unsigned.to_string().as_bytes(), false);
    until("the rejection behind the stranger's", || lab.caller.answer_to(&unsigned["message_id"]));
    lab.caller.result(&lab.accepted(&steps(&[READ])), "COMPLETED");
    assert!(beta.received().is_empty());

    permit(r"^(alpha|beta)\.");
    beta.result(until("the answer", || beta.answer_to(&sent))["session_id"].as_str().unwrap(), "COMPLETED");
    assert_eq!(lab.site.written("argon.setpoint"), [0.0, 50.0, 0.0]);
    assert!(!lab.site.read("run.log").contains("no link"), "the connection should have lasted");
}

#[test]
fn the_printed_definitions_allow_a_task_and_nothing_more() {
    // The users are new, so they have no rights but those printed.
    let vhost = Vhost::new();
    let callers = ["--caller", "gamma=gamma", "--caller", "delta=delta"];
    let mut site = Site::simulated(120, &[&["--broker", &vhost.url("lean"), "--callee", "box"][..], &callers].concat());
    assert!(!site.ok(&["broker", "definitions"]).contains(PASSWORD));
    import_definitions(&site, &vhost, &[]);
    let can_log_in = |user| vhost.attempt(user, async |_| Ok(())).is_ok();
    until("the last of the import", || {
        vhost.control(&["list_bindings", "-p", &vhost.name]).contains("delta.#").then_some(())
    });
    assert!(!can_log_in("lean"));
    for user in ["lean", "gamma"] {
        vhost.control(&["change_password", user, PASSWORD]);
    }
    site.start_simulators();
    site.start_daemon();
    let lab = Lab { caller: Caller::connect(&vhost, "gamma"), site, vhost };
    let session = lab.holding(&[heat(100.0)]);
    import_definitions(&lab.site, &lab.vhost, &["--no-users"]);

    let refused = |user, request: Request| {
        let fault = lab.vhost.attempt(user, async |channel| request.make(channel).await).unwrap_err().to_string();
        assert!(fault.contains("ACCESS_REFUSED - access to"), "{user}: {request:?}: {fault}");
    };
    for request in [
        Request::Consume("hcp.evt.delta"),
        Request::Consume("hcp.cmd.box"),
        Request::Bind("hcp.events", "delta.#"),
        Request::Bind("hcp.events", "#"),
        Request::Bind("hcp.commands", "box"),
        Request::Publish("hcp.events", "delta.none.task_rejected"),
        Request::Publish("", "hcp.evt.delta"),
        Request::DeleteQueue("hcp.cmd.box.lock"),
        Request::DeleteExchange("hcp.commands"),
    ] {
        refused("gamma", request);
    }
    for request in [
        Request::Consume("hcp.evt.gamma"),
        Request::Publish("hcp.commands", "box"),
        Request::Publish("hcp.events", "other.none.task_rejected"),
        Request::DeleteExchange("hcp.events"),
    ] {
        refused("lean", request);
    }
    finish_undisturbed(&lab, &session);
    assert!(!lab.site.read("run.log").contains("no link"));
    let limits = lab.vhost.control(&["list_queues", "-p", &lab.vhost.name, "policy"]);
    assert_eq!(limits.matches("hcp.evt.").count(), 2, "{limits}");

    // As the manual warns.
    import_definitions(&lab.site, &lab.vhost, &[]);
    until("the password to be cleared", || lab.vhost.attempt("gamma", async |_| Ok(())).err());
}

#[derive(Clone, Copy, Debug)]
enum Request {
    Consume(&'static str),
    /// Binds gamma's own queue to an exchange, with a key.
    Bind(&'static str, &'static str),
    Publish(&'static str, &'static str),
    DeleteQueue(&'static str),
    DeleteExchange(&'static str),
}

impl Request {
    async fn make(self, channel: &Channel) -> lapin::Result<()> {
        let none = Default::default;
        match self {
            Self::Consume(queue) => {
                channel.basic_consume(queue.into(), "".into(), Default::default(), none()).await.map(drop)
            }
            Self::Bind(exchange, key) => {
                channel
                    .queue_bind("hcp.evt.gamma".into(), exchange.into(), key.into(), Default::default(), none())
                    .await
            }
            Self::Publish(exchange, key) => {
                let sent =
                    channel.basic_publish(exchange.into(), key.into(), Default::default(), b"{}", Default::default());
                sent.await?.await.map(drop)
            }
            Self::DeleteQueue(queue) => channel.queue_delete(queue.into(), Default::default()).await.map(drop),
            Self::DeleteExchange(exchange) => channel.exchange_delete(exchange.into(), Default::default()).await,
        }
    }
}
