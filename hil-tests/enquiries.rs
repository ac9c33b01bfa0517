//! Requests for capabilities and artifacts, from a caller that knows only docs/protocol.md.

mod transfer;

use base64::prelude::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::data_classes::{audit, classified};
use crate::lab::caller::Caller;
use crate::lab::*;

fn send(caller: &Caller, request: &Value, is_signed: bool) -> Value {
    caller.publish(request.to_string().as_bytes(), is_signed);
    until("a reply", || caller.answer_to(&request["message_id"]))
}

fn ask(caller: &Caller, session: &str, payload: Value) -> Value {
    send(caller, &caller.envelope("artifact_request", Some(session), payload), true)["payload"].take()
}

fn refusal(caller: &Caller, session: &str, name: &str) -> Value {
    ask(caller, session, json!({"name": name}))["reason_code"].take()
}

fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// In several chunks, each checked, and the whole against the result's listing.
fn download(caller: &Caller, session: &str, listed: &Value) -> String {
    let (size, mut file) = (listed["size_bytes"].as_u64().unwrap(), Vec::new());
    while (file.len() as u64) < size {
        let chunk = ask(caller, session, json!({"name": listed["name"], "offset": file.len(), "length": size / 4 + 1}));
        let bytes = BASE64_STANDARD.decode(chunk["data"].as_str().unwrap_or_else(|| panic!("{chunk}"))).unwrap();
        assert_eq!(chunk["chunk_checksum"], sha256(&bytes));
        assert_eq!([&chunk["size_bytes"], &chunk["checksum"]], [&listed["size_bytes"], &listed["checksum"]]);
        file.extend(bytes);
    }
    assert_eq!(listed["checksum"], sha256(&file));
    String::from_utf8(file).unwrap()
}

fn download_all(caller: &Caller, session: &str, result: &Value) -> String {
    result["artifacts"].as_array().unwrap().iter().map(|listed| download(caller, session, listed)).collect()
}

#[test]
fn a_caller_is_told_its_own_capabilities_and_a_stranger_none() {
    let lab = Lab::start_with(|site| {
        let entry = "broker_user = \"beta\"\ncapabilities = ";
        site.edit("labharness.toml", &format!("{entry}[\"*\"]"), &format!("{entry}[\"cvd-material-synthesis\"]"));
    });
    let beta = Caller::connect(&lab.vhost, "beta");
    let request = |caller: &Caller| caller.envelope("capabilities_request", None, json!({}));
    for (caller, names) in
        [(&lab.caller, &["furnace-process", "cvd-material-synthesis"][..]), (&beta, &["cvd-material-synthesis"])]
    {
        let reply = send(caller, &request(caller), true);
        let (offer, declared) = (&reply["payload"], reply["payload"]["capabilities"].as_array().unwrap());
        assert_eq!([&reply["type"], &offer["callee"], &offer["extensions"][0]], ["capabilities", "box", "dry_run"]);
        assert_eq!(declared.iter().map(|it| it["capability"]["name"].as_str().unwrap()).collect::<Vec<_>>(), names);
    }
    let refused = send(&beta, &request(&beta), false);
    assert_eq!([&refused["type"], &refused["payload"]["reason_code"]], ["request_refused", "unauthorized"]);
}

#[test]
fn artifacts_go_to_their_owner_alone_and_each_transfer_is_logged_once() {
    let lab = Lab::start();
    let (alpha, beta) = (&lab.caller, &Caller::connect(&lab.vhost, "beta"));
    let session = &lab.accepted(&classified("T2"));
    let result = alpha.result(session, "COMPLETED");
    assert!(download_all(alpha, session, &result).contains("x (cm⁻¹)"));

    let (nobodys, samples) = (uuid::Uuid::new_v4().to_string(), json!({"name": "samples.csv"}));
    let words = |id: &str| ask(beta, id, samples.clone())["reason_message"].as_str().unwrap().replace(id, "ID");
    assert_eq!(words(session), words(&nobodys));
    let in_alphas_name = alpha.envelope("artifact_request", Some(session), samples.clone());
    beta.publish(in_alphas_name.to_string().as_bytes(), true);
    let reply = until("a refusal", || alpha.answer_to(&in_alphas_name["message_id"]));
    assert_eq!(reply["payload"]["reason_code"], "unauthorized");
    assert_eq!(refusal(alpha, session, "../../token.key"), "not_found");
    assert_eq!(ask(alpha, session, json!({"name": "samples.csv", "offset": u64::MAX}))["reason_code"], "invalid_input");

    // More replays than may wait, and then one from long ago.
    let mut request = alpha.envelope("artifact_request", Some(session), samples);
    (0..100).for_each(|_| alpha.publish(request.to_string().as_bytes(), true));
    (request["message_id"], request["timestamp"]) = (json!("stale"), json!("2001-01-01T00:00:00Z"));
    let stale = until("room for the stale request", || {
        alpha.publish(request.to_string().as_bytes(), true);
        alpha.answer_to(&json!("stale"))
    });
    assert_eq!(stale["payload"]["reason_code"], "expired");
    let status = lab.site.json(&["status"]);
    assert_eq!((&status["dead_letters"], &status["undelivered"]), (&json!(0), &json!({})));
    let reads: Vec<_> = audit(&lab.site).into_iter().filter(|entry| entry["event"] == "artifact_read").collect();
    assert_eq!(reads.len(), result["artifacts"].as_array().unwrap().len(), "{reads:?}");
    assert!(reads.iter().all(|entry| entry["by"] == "broker user alpha"));

    lab.site.ok(&["forget", session]);
    assert_eq!(refusal(alpha, session, "samples.csv"), "not_found");
}

#[test]
fn t3_files_travel_only_over_tls_and_t4_files_only_once_released() {
    let mut lab = Lab::over_tls();
    let t3 = &lab.accepted(&classified("T3"));
    let text = download_all(&lab.caller, t3, &lab.caller.result(t3, "COMPLETED"));
    assert!(["x (cm⁻¹)", "elapsed (s)"].iter().all(|heading| text.contains(heading) && !lab.site.state_holds(heading)));

    for verb in ["approve", "deny", "cancel"] {
        let t4 = &lab.accepted(&classified("T4"));
        lab.caller.wait_for(t4, |message| message["payload"]["data"]["to_state"] == "PAUSED");
        assert_eq!(refusal(&lab.caller, t4, "samples.csv"), "not_found");
        lab.site.ok(&[verb, t4]);
        if verb == "approve" {
            assert!(download_all(&lab.caller, t4, &lab.caller.result(t4, "COMPLETED")).contains("x (cm⁻¹)"));
        } else {
            lab.caller.wait_for(t4, |message| message["payload"]["event_type"] == "session_closed");
            assert_eq!(refusal(&lab.caller, t4, "samples.csv"), "withheld");
        }
    }

    lab.site.stop_daemon();
    let (tls, plain) = (lab.vhost.tls_port(), lab.vhost.port());
    lab.site.edit("labharness.toml", &format!("amqps://box@127.0.0.1:{tls}"), &format!("amqp://box@127.0.0.1:{plain}"));
    lab.site.edit("labharness.toml", "[broker]\nca_file", "[broker]\n# ca_file");
    lab.site.start_daemon();
    assert_eq!(refusal(&lab.caller, t3, "samples.csv"), "data_classification_unsupported");
}
