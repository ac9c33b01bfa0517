//! Failures of the box itself: its daemon, disk, broker, model and latch file.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use crate::lab::broker::Vhost;
use crate::lab::disk::{Disk, can_mount};
use crate::lab::*;

#[test]
fn the_instruments_drop_the_hazards_when_the_daemon_is_killed_and_safe_state_does_the_rest() {
    let mut lab = Lab::start();
    lab.holding(&[ARGON, heat(100.0), HYDROGEN]);
    lab.site.kill_daemon();
    lab.site.until_safe();
    assert_eq!(lab.site.log().iter().filter(|line| line["watchdog"] == true).count(), 2);
    assert_eq!(lab.site.truth("furnace.setpoint"), 100.0);

    lab.site.edit(PROFILE, "[hazards]", "[hazards");
    fs::remove_dir_all(lab.site.path("state/store")).unwrap();
    assert_eq!(lab.site.ok(&["safe-state"]), "the rig is safe\n");
    assert_eq!(
        ["furnace.setpoint", "hydrogen.setpoint", "argon.setpoint"].map(|channel| lab.site.truth(channel)),
        [0.0, 0.0, 200.0]
    );
    lab.site.fault("unplug.relays", true);
    assert!(lab.site.fails(&["safe-state"]).contains("may not be safe"));
}

#[test]
fn estop_works_on_a_live_a_frozen_and_a_dead_daemon() {
    let mut lab = Lab::start();
    for signal in [None, Some(Signal::SIGSTOP), Some(Signal::SIGKILL)] {
        let session = lab.holding(&[heat(60.0)]);
        signal.into_iter().for_each(|signal| lab.site.signal_daemon(signal));
        lab.site.ok(&["estop"]);
        assert_eq!([lab.site.truth("heater.contactor"), lab.site.truth("furnace.setpoint")], [0.0, 0.0], "{signal:?}");
        if signal.is_some() {
            lab.site.kill_daemon();
            lab.site.start_daemon();
        }
        lab.assert_tripped(&session, "estop");
        lab.site.ok(&["reset"]);
    }
}

#[test]
fn systemd_hears_of_readiness_and_is_fed_by_the_guard() {
    let mut site = Site::simulated(1, &[]);
    let systemd = UnixDatagram::bind(site.path("notify")).unwrap();
    systemd.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    site.start_simulators();
    site.environment.push(("NOTIFY_SOCKET", site.path("notify")));
    site.start_daemon();
    for expected in ["READY=1\n", "WATCHDOG=1\n", "WATCHDOG=1\n"] {
        let mut heard = [0; 64];
        let length = systemd.recv(&mut heard).unwrap();
        assert_eq!(&heard[..length], expected.as_bytes());
    }
    assert!(site.fails(&["run"]).contains("another labharness is running"));
}

#[test]
fn a_damaged_or_missing_latch_file_counts_as_a_trip() {
    let mut lab = Lab::start();
    for is_removed in [false, true] {
        let session = lab.holding(&[heat(60.0)]);
        lab.site.kill_daemon();
        let (latch, before) = (lab.site.path("state/latch"), lab.site.written("heater.contactor"));
        if is_removed { fs::remove_file(latch) } else { fs::write(latch, "garbage") }.unwrap();
        lab.site.start_daemon();
        lab.assert_tripped(&session, "latch_file");
        assert_eq!(lab.site.written("heater.contactor"), [before, vec![0.0]].concat());
        lab.site.ok(&["reset"]);
    }
}

#[test]
fn a_full_disk_makes_the_rig_safe_and_still_latches() {
    if !can_mount() {
        return;
    }
    let mut disk = None;
    let mut lab = Lab::start_with(|site| disk = Some(Disk::over(site.path("state"), 32)));
    let disk = disk.unwrap();
    let session = lab.holding(&[ARGON, heat(100.0), HYDROGEN]);
    // This takes what the daemon has held back, too.
    until("the daemon to give up", || {
        disk.fill_but(0);
        lab.site.read("run.log").contains("check the disk").then_some(())
    });
    assert_eq!(lab.site.daemon_exit().code(), Some(1));
    assert!(lab.site.read("run.log").contains("free space"));
    lab.site.until_safe();
    assert!(lab.site.truth("furnace.setpoint") == 0.0 && !lab.site.log().iter().any(|line| line["watchdog"] == true));

    lab.site.ok(&["sim", "set", "gas_detector.level", "30"]);
    lab.site.ok(&["safe-state"]);
    lab.site.ok(&["sim", "set", "gas_detector.level", "auto"]);
    fs::remove_file(lab.site.path("state/filler")).unwrap();
    lab.site.start_daemon();
    lab.assert_tripped(&session, "gas_at_furnace");
    lab.site.ok(&["audit", "verify"]);
}

#[test]
fn a_blocked_broker_delays_the_news_but_not_the_trip() {
    let lab = Lab::start_on(Vhost::alone(), 120, |_| ());
    let session = lab.holding(&[heat(100.0)]);
    lab.vhost.control(&["set_vm_memory_high_watermark", "0"]);
    let tripped = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        until("the broker to block", || {
            lab.vhost.control(&["list_connections", "state"]).contains("blocked").then_some(())
        });
        assert_eq!(lab.site.truth("heater.contactor"), 1.0);
        lab.site.fault("gas_leak", true);
        lab.site.until_safe();
        assert!(lab.caller.stream(&session).iter().all(|message| message["type"] != "task_failed"));
    }));
    lab.vhost.control(&["set_vm_memory_high_watermark", "0.4"]);
    tripped.unwrap();
    assert_eq!(lab.caller.result(&session, "FAILED")["error_code"], "safety_violation");
}

#[test]
fn a_hung_model_holds_up_nothing_but_its_own_task() {
    let lab = Lab::start_with(|site| {
        site.edit("labharness.toml", "[simulation]", "[limits]\nplanning_timeout = \"8 s\"\n[simulation]")
    });
    let session = lab.holding(&[heat(100.0)]);
    let worded =
        lab.caller.submit(&json!({"capability": "furnace-process", "intent": "Read the pressure", "inputs": {}}));
    let model = until("the model's process", || model_of(lab.site.daemon_id()));
    kill(model, Signal::SIGSTOP).unwrap();
    lab.site.ok(&["sim", "set", "tube.temperature", "1100"]);
    lab.site.until_safe();
    lab.assert_tripped(&session, "tube_too_hot");
    assert_eq!(
        until("the rejection", || lab.caller.answer_to(&worded))["payload"]["reason_code"],
        "resource_unavailable"
    );
    assert_eq!(model_of(lab.site.daemon_id()), None);
}

#[test]
fn a_disk_that_hangs_makes_the_rig_safe() {
    let mut lab = Lab::start();
    let session = lab.holding(&[heat(100.0)]);
    // Writing to a full pipe blocks as a hung disk does.
    let pipe = lab.site.path("state/pipe");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut full = fs::File::options().read(true).write(true).custom_flags(nix::libc::O_NONBLOCK).open(&pipe).unwrap();
    while full.write(&[0; 4096]).is_ok() {}
    let samples = lab.site.path(&format!("state/sessions/{session}/samples.csv"));
    until("the first sample", || samples.exists().then_some(()));
    fs::rename(pipe, samples).unwrap();
    lab.site.until_safe();
    assert_eq!(lab.site.daemon_exit().code(), Some(1));
    assert!(lab.site.read("run.log").contains("check the disk") && lab.site.truth("furnace.setpoint") == 0.0);
}

#[test]
fn an_estop_that_cannot_be_recorded_says_so() {
    let mut site = Site::simulated(1, &[]);
    site.start_simulators();
    fs::create_dir_all(site.path("state/latch")).unwrap();
    assert!(site.fails(&["estop"]).contains("a restart would forget the latch"));
    assert_eq!(site.written("heater.contactor"), [0.0]);
}
