//! Opening the port, and losing it.

use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::bench::{AMPLE, LINES, Setup, TIMEOUT, TWO_REGISTERS, driver};
use super::device::{Device, Registers, Script, Speaks, Wire};
use crate::instrument::{Error, Verb};

const IDENTITY: &str = "identity = { read.holding = 3, equals = 77, means = 'it is another model' }";

fn model(number: u16) -> impl Script {
    let mut registers = Registers::from_1(&[250, 4000, number]);
    move |request: &[u8], wire: &mut Wire| wire.send(registers.rtu(request))
}

#[test]
fn an_unplugged_port_is_one_outage_and_is_reopened_by_its_stable_name() {
    let folder = TempDir::new().unwrap();
    let plug_in = || Device::serial_at(&folder.path().join("port"), Speaks::Rtu, model(77));
    let device = plug_in();
    let mut bench = Setup::new(driver(AMPLE, &[TWO_REGISTERS]), &["a.one"]).start(&device);
    bench.reads_only("a.one", 250.0);

    drop(device);
    bench.until(|bench| !bench.contacts("a").is_empty());
    assert!(matches!(bench.write("a.two", 7.0), Err(Error::Port(_))));

    let device = plug_in();
    bench.reads_only("a.one", 250.0);
    assert_eq!(bench.contacts("a"), ["lost", "regained"]);
    assert_eq!(device.count([1, 6]), 0, "a write that has failed stays failed");
}

#[test]
fn whatever_is_on_a_reopened_port_is_identified_before_any_write() {
    let folder = TempDir::new().unwrap();
    let plug_in = |number| Device::serial_at(&folder.path().join("port"), Speaks::Rtu, model(number));
    let device = plug_in(77);
    // Nothing is polled, so the write itself is what finds the port gone.
    let mut bench = Setup::new(driver(AMPLE, &[TWO_REGISTERS, IDENTITY]), &[]).start(&device);
    assert_eq!(bench.write("a.two", 7.0), Ok(7.0));

    drop(device);
    let stranger = plug_in(78);
    assert!(matches!(bench.write("a.two", 8.0), Err(Error::Unexpected(_))));
    assert!(matches!(bench.order("a.two", |_| Verb::MakeSafe(0.0)), Err(Error::Unexpected(_))));
    assert_eq!(stranger.count([1, 3, 0, 3]), stranger.requests().len(), "it was asked nothing but its identity");

    drop(stranger);
    let device = plug_in(77);
    assert_eq!(bench.write("a.two", 9.0), Ok(9.0));
    assert!(device.requests()[0].starts_with(&[1, 3, 0, 3]));
}

#[test]
fn a_reply_that_was_meant_for_the_last_daemon_bars_no_safe_command() {
    let (mut late, mut own) = (Registers::from_1(&[0, 0, 250]), Registers::from_1(&[250, 4000, 77]));
    let device = Device::serial(Speaks::Rtu, move |request: &[u8], wire: &mut Wire| {
        wire.send(if wire.turn == 0 { late.rtu(request) } else { own.rtu(request) })
    });
    let mut bench = Setup::new(driver(TIMEOUT, &[TWO_REGISTERS, IDENTITY]), &["a.one"]).start(&device);
    bench.until(|_| !device.requests().is_empty());
    assert_eq!(bench.order("a.two", |_| Verb::MakeSafe(0.0)), Ok(0.0));
    bench.reads_only("a.one", 250.0);
    assert!(bench.contacts("a").is_empty());
}

#[test]
fn a_server_that_keeps_hanging_up_is_one_outage_and_is_tried_ever_less_often() {
    let mut tries = Vec::new();
    let device = Device::tcp(Speaks::ModbusTcp, "", move |request: &[u8], wire: &mut Wire| {
        tries.push(Instant::now());
        if tries.len() <= 5 {
            return wire.hang_up();
        }
        assert!(tries[5] - tries[4] >= Duration::from_millis(250), "it didn't back off");
        wire.send(Registers::usual().tcp(request));
    });
    let mut bench = Setup::new(driver(AMPLE, &[TWO_REGISTERS]), &["a.one"]).start(&device);
    bench.reads_only("a.one", 250.0);
    assert_eq!(bench.contacts("a"), ["lost", "regained"]);
}

const BOARD: &str = "channels.level = { unit = 'V', read = { send = 'LEVEL?', reply = '{value}' } }";

// A pseudo-terminal can't tell when it is opened, so this device is on a socket.
#[test]
fn a_device_that_reboots_on_opening_is_left_to_settle_and_its_setpoints_count_as_lost() {
    let (mut closed, mut has_hung_up) = (Instant::now(), false);
    // Its banner is its version, which would pass for a reading.
    let device = Device::tcp(Speaks::Lines, "1.04\n", move |_: &[u8], wire: &mut Wire| {
        assert!(closed.elapsed() >= Duration::from_secs(1), "it was spoken to while it booted");
        if wire.turn == 2 && !std::mem::replace(&mut has_hung_up, true) {
            closed = Instant::now();
            return wire.hang_up();
        }
        wire.send("5\n");
    });
    let setup = Setup::new(driver(AMPLE, &[LINES, BOARD]), &["a.level"]);
    let mut bench = Setup { bus: "settle = '1 s'", ..setup }.start(&device);
    bench.reads_only("a.level", 5.0);
    assert_eq!(bench.restarts(), 1);
}

#[test]
fn a_banner_on_an_open_port_is_a_restart_after_which_the_device_is_set_up_again() {
    let restarts = "text.restarts = ['READY']\ninit = [{ write.send = 'REMOTE' }]";
    // In place of a reply, behind one, and in the quiet period after noise.
    for reply in ["READY\n", "5\nREADY\n", "#~\nREADY\n"] {
        let device = Device::serial(Speaks::Lines, move |request: &[u8], wire: &mut Wire| {
            if request == b"LEVEL?\n" {
                wire.send(if wire.turn == 1 { reply } else { "5\n" });
            }
        });
        let mut bench = Setup::new(driver(TIMEOUT * 4, &[LINES, BOARD, restarts]), &["a.level"]).start(&device);
        bench.reads_only("a.level", 5.0);
        assert_eq!((bench.restarts(), device.count("REMOTE")), (1, 2), "{reply:?}");
    }
}
