//! Power cuts that lose what the kernel has cached, which killing the daemon doesn't.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::lab::broker::Vhost;
use crate::lab::disk::{Disk, can_mount};
use crate::lab::*;

/// No two tasks have a dose of the same volume.
fn task(number: usize) -> Value {
    let steps = json!([
        {"skill": "dispense", "args": {"volume": volume_ml(number), "rate": 1}},
        {"skill": "wait", "args": {"duration": 30}},
        {"skill": "weigh"},
    ]);
    json!({"capability": "bench-process", "intent": "as in the steps", "inputs": {"steps": steps}})
}

fn volume_ml(number: usize) -> f64 {
    (200 + number) as f64 / 1000.0
}

/// Returns at a random moment, or just after the daemon has done something that it mustn't forget.
fn await_a_bad_moment(lab: &Lab, rng: &mut Rng, send_another: impl Fn()) {
    let soon_after = |count: &dyn Fn() -> usize| {
        let before = count();
        send_another();
        (0..3000).take_while(|_| count() == before).for_each(|_| std::thread::sleep(Duration::from_millis(1)));
    };
    match rng.u8(..4) {
        0 => std::thread::sleep(Duration::from_millis(rng.u64(..400))),
        1 => std::thread::sleep(Duration::from_millis(rng.u64(..2500))),
        2 => soon_after(&|| lab.site.read("sim/log.jsonl").matches("pump.dose").count()),
        _ => {
            soon_after(&|| lab.caller.count());
            std::thread::sleep(Duration::from_millis(rng.u64(..600)));
        }
    }
}

#[test]
fn nothing_is_lost_or_done_twice_across_power_cuts() {
    if !can_mount() {
        return;
    }
    let _mounts = the_mounts();
    let cuts = std::env::var("LABHARNESS_CUTS").map_or(20, |count| count.parse().unwrap());
    let (mut rng, mut disk) = (Rng::with_seed(cuts), None);
    let mut lab =
        Lab::start_rig("wet-bench", Vhost::new(), 120, |site| disk = Some(Disk::over(site.path("state"), 512)));
    let (disk, sent) = (disk.unwrap(), std::cell::RefCell::new(Vec::new()));
    for _ in 0..cuts {
        let (is_cut, site) = (AtomicBool::new(false), &lab.site);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                until("the cut", || {
                    site.say_yes();
                    is_cut.load(Ordering::Relaxed).then_some(())
                })
            });
            await_a_bad_moment(&lab, &mut rng, || {
                let mut sent = sent.borrow_mut();
                if sent.iter().rev().nth(2).is_none_or(|id| lab.caller.answer_to(id).is_some()) {
                    let number = sent.len();
                    sent.push(lab.caller.submit(&task(number)));
                }
            });
            // A write that has begun may be torn, but the daemon does nothing after the cut.
            site.signal_daemon(Signal::SIGSTOP);
            disk.cut_power();
            site.signal_daemon(Signal::SIGKILL);
            is_cut.store(true, Ordering::Relaxed);
        });
        assert_eq!(lab.site.daemon_exit().code(), None, "the daemon had ended by itself");
        disk.restore_power();
        if rng.u8(..8) == 0 {
            lab.site.fault("pump_power_blip", true);
        }
        lab.site.launch_daemon();
    }
    let last = lab.caller.submit(&task(sent.borrow().len()));
    sent.borrow_mut().push(last.clone());
    until("every task to end", || {
        let is_answered = lab.caller.answer_to(&last).is_some();
        (lab.site.say_yes() && is_answered).then_some(())
    });
    judge(&lab, &sent.into_inner());
}

fn judge(lab: &Lab, sent: &[Value]) {
    let (received, doses, mut ends) = (lab.caller.received(), lab.site.doses(), BTreeMap::<String, u32>::new());
    for (number, id) in sent.iter().enumerate() {
        let mut answers: Vec<_> = received.iter().filter(|message| message["payload"]["in_reply_to"] == *id).collect();
        answers.dedup();
        let [answer] = answers[..] else { panic!("task {number} wasn't answered exactly once: {answers:?}") };
        let times = doses.iter().filter(|dose| (**dose - volume_ml(number)).abs() < 1e-6).count();
        assert!(times <= usize::from(answer["type"] == "task_accepted"), "task {number} dosed {times} times");
        let state = answer["session_id"].as_str().map_or("REJECTED".into(), |session| {
            let closed = lab.caller.wait_for(session, |message| message["payload"]["event_type"] == "session_closed");
            let state = closed["payload"]["data"]["final_state"].as_str().unwrap();
            let result = lab.caller.result(session, state);
            assert!(
                times == 1 || state != "COMPLETED" || result.to_string().contains("won't be sent again"),
                "{result}"
            );
            format!("{state} {}", result["error_code"].as_str().unwrap_or_default())
        });
        *ends.entry(state.trim().into()).or_default() += 1;
    }
    let recoveries =
        received.iter().filter(|it| it["payload"]["data"]["reason"] == "recovered_from_checkpoint").count();
    println!(
        "{} tasks: {ends:?}. {} doses, {recoveries} recoveries, {} messages",
        sent.len(),
        doses.len(),
        received.len()
    );
    assert_eq!(lab.site.json(&["status"])["storage"]["damaged_stores"], json!([]));
    lab.site.ok(&["audit", "verify"]);
    assert!(ends.contains_key("COMPLETED") && recoveries > 0, "the cuts missed the tasks");
}
