//! A broker that is absent, dead, blocked or out of reach.

use super::proxy::Proxy;
use super::*;
use crate::lab::caller::Caller;

/// The faults share a broker because one is slow to start.
#[test]
fn a_task_outlasts_a_broker_that_is_late_then_blocked_then_killed_then_expired() {
    let vhost = Vhost::on_its_own_broker(1);
    let mut site = site_for(&vhost.url("box"));
    use_tls(&site, &vhost);
    site.start_daemon();
    until_down(&site, "check that the broker is up");
    vhost.broker.start(&[0]);
    until_connected(&site);
    let lab = Lab { caller: Caller::connect(&vhost, "alpha"), site, vhost };
    let (session, broker) = (lab.holding(&[heat(100.0)]), &lab.vhost.broker);

    lab.vhost.control(&["set_vm_memory_high_watermark", "0"]);
    stir_up_events(&lab.site, &session);
    until_link(&lab.site, |status| status.starts_with("blocked: ") && status.contains("memory"));
    lab.vhost.control(&["set_vm_memory_high_watermark", "0.4"]);
    until_connected(&lab.site);

    broker.kill(0);
    until_down(&lab.site, "");
    stir_up_events(&lab.site, &session);
    broker.certify_itself(true);
    broker.start(&[0]);
    until_down(&lab.site, "the broker's certificate has expired");
    broker.certify_itself(false);
    lab.vhost.control(&["eval", "ssl:clear_pem_cache()."]);
    finish_undisturbed(&lab, &session);
    until_connected(&lab.site);
}

#[test]
fn a_task_outlasts_the_loss_of_the_node_that_leads_its_quorum_queues() {
    let mut vhost = Vhost::on_its_own_broker(3);
    vhost.has_quorum_queues = true;
    vhost.broker.start(&[0]);
    vhost.broker.start(&[1, 2]);
    let mut site = site_for(&vhost.url("box"));
    let first = format!("\"amqp://box@127.0.0.1:{}/{}\"", vhost.port(), vhost.name);
    site.edit(CONFIG, &first, &format!("{:?}\nqueue_type = \"quorum\"", vhost.urls("box")));
    import_definitions(&site, &vhost, &["--no-users"]);
    until("three queues on three nodes, led by the first", || {
        let queues = vhost.control(&["list_queues", "-p", &vhost.name, "leader", "online"]);
        let is_ready = |line: &&str| line.starts_with("node0") && line.matches('@').count() == 4;
        (queues.lines().filter(is_ready).count() == 3).then_some(())
    });
    site.start_daemon();
    let lab = Lab { caller: Caller::connect(&vhost, "alpha"), site, vhost };
    let session = lab.holding(&[heat(100.0)]);

    lab.vhost.broker.kill(0);
    stir_up_events(&lab.site, &session);
    finish_undisturbed(&lab, &session);
    until_connected(&lab.site);
}

fn lab_behind_a_proxy(query: &str) -> (Lab, Proxy) {
    let vhost = Vhost::new();
    let proxy = Proxy::to(vhost.port());
    let (direct, proxied) = (format!(":{}/{}", vhost.port(), vhost.name), format!(":{}/{}", proxy.port, vhost.name));
    (Lab::start_on(vhost, 120, |site| site.edit(CONFIG, &direct, &(proxied + query))), proxy)
}

#[test]
fn a_half_open_connection_is_noticed_and_what_it_swallowed_is_sent_again() {
    let (lab, proxy) = lab_behind_a_proxy("?heartbeat=2");
    let session = lab.holding(&[heat(100.0)]);
    until_connected(&lab.site);
    proxy.freeze();
    stir_up_events(&lab.site, &session);
    finish_undisturbed(&lab, &session);
    assert!(lab.site.read("run.log").contains("its heartbeats stopped"));
}

#[test]
fn a_connection_left_by_a_power_cut_is_waited_for_and_not_taken_for_a_rival() {
    let (mut lab, proxy) = lab_behind_a_proxy("?heartbeat=600");
    until_connected(&lab.site);
    proxy.freeze();
    lab.site.kill_daemon();
    lab.site.start_daemon();
    until_down(&lab.site, "this box's earlier connection");
    let sent = lab.caller.submit(&steps(&[ARGON]));
    proxy.close_frozen();
    let answer = until("the answer", || lab.caller.answer_to(&sent));
    lab.caller.result(answer["session_id"].as_str().unwrap(), "COMPLETED");
    assert_eq!(lab.site.written("argon.setpoint"), [0.0, 50.0, 0.0]);
}
