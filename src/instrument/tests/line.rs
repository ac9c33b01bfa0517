//! Faults of the line itself, and of units that share one.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::bench::{AMPLE, Setup, TIMEOUT, TWO_REGISTERS, driver, shipped};
use super::device::{Device, Registers, Speaks, Switch, Wire, bytes};
use crate::instrument::{Error, Report, Verb};
use crate::site::example;

/// A unit behind an adapter that echoes, whether or not the unit is on.
fn behind_an_echo(is_on: bool) -> Device {
    let mut registers = Registers::usual();
    Device::serial(Speaks::Rtu, move |request: &[u8], wire: &mut Wire| {
        wire.send([request.into(), if is_on { registers.rtu(request) } else { Vec::new() }].concat());
    })
}

#[test]
fn an_adapters_echo_is_skipped() {
    let device = behind_an_echo(true);
    let mut bench =
        Setup { bus: "echo = true", ..Setup::new(driver(TIMEOUT, &[TWO_REGISTERS]), &["a.one"]) }.start(&device);
    assert_eq!(bench.write("a.two", 7.0), Ok(7.0));
    bench.reads_only("a.one", 250.0);
}

#[test]
fn the_echo_of_a_write_to_a_dead_unit_is_no_success() {
    let device = behind_an_echo(false);
    let mut bench = Setup { bus: "echo = true", ..Setup::new(driver(TIMEOUT, &[TWO_REGISTERS]), &[]) }.start(&device);
    // A safe command isn't read back, so its reply is all that there is to judge by.
    assert!(bench.order("a.two", |_| Verb::MakeSafe(0.0)).is_err());
    assert!(bench.write("a.two", 4000.0).is_err());
    assert_eq!(device.count(bytes("01 06 00 02 0F A0 2D 82")), 1);
}

#[test]
fn an_echo_that_the_rig_does_not_declare_gives_no_value_and_names_the_remedy() {
    let device = behind_an_echo(true);
    let mut bench = Setup::new(driver(TIMEOUT, &[TWO_REGISTERS]), &[]).start(&device);
    assert!(bench.read("a.one").unwrap_err().to_string().contains("try `echo = true`"));
}

#[test]
fn zeros_around_a_frame_hide_neither_an_exception_nor_a_value() {
    let device = Device::serial(Speaks::Rtu, |request: &[u8], wire: &mut Wire| match wire.turn {
        0 => wire.send(bytes("00 04 83 02 D0 F0 00")),
        turn => wire.send([vec![0; turn % 3], Registers::usual().rtu(request), vec![0; turn % 2]].concat()),
    });
    let mut bench =
        Setup { addresses: &["4"], ..Setup::new(driver(AMPLE, &[TWO_REGISTERS]), &["a.one"]) }.start(&device);
    bench.reads_only("a.one", 250.0);
    assert!(bench.readings("a.one")[0].as_ref().unwrap_err().contains("exception 02"));
}

#[test]
fn a_frame_is_whole_wherever_usb_splits_it() {
    let device = Device::serial(Speaks::Rtu, |request: &[u8], wire: &mut Wire| {
        let reply = Registers::usual().rtu(request);
        let (head, tail) = reply.split_at(1 + wire.turn);
        wire.send(head);
        sleep(Duration::from_millis(20));
        wire.send(tail);
    });
    let mut bench = Setup::new(driver(AMPLE, &[TWO_REGISTERS]), &[]).start(&device);
    for _ in 0..6 {
        assert_eq!(bench.read("a.one"), Ok(250.0));
    }
    assert_eq!(device.requests().len(), 6, "none was asked again");
}

#[test]
fn the_gap_holds_between_one_units_reply_and_the_request_to_the_next() {
    let mut replied: Option<Instant> = None;
    let device = Device::serial(Speaks::Rtu, move |request: &[u8], wire: &mut Wire| {
        assert!(replied.is_none_or(|at| at.elapsed() >= Duration::from_millis(10)), "a request came within the gap");
        replied = Some(Instant::now());
        wire.send(Registers::usual().rtu(request));
    });
    let setup = Setup::new(driver(AMPLE, &[TWO_REGISTERS]), &["a.one", "b.one"]);
    let mut bench = Setup { addresses: &["1", "2"], bus: "gap = '10 ms'", ..setup }.start(&device);
    assert_eq!(bench.write("b.two", 4000.0), Ok(4000.0));
    bench.reads_only("a.one", 250.0);
    bench.reads_only("b.one", 250.0);
}

#[test]
fn a_garbled_frame_costs_one_unit_one_sample() {
    let mut is_spoilt = false;
    let device = Device::serial(Speaks::Lines, move |request: &[u8], wire: &mut Wire| match request {
        [unit, b'V', b'E', b'\r'] => wire.send(format!("{} 10v05\r", char::from(*unit))),
        b"A\r" if !std::mem::replace(&mut is_spoilt, true) => {
            wire.send(b"A +014.62 +021.89 +001.00 +0\xA09.00 +001.00 N2\r")
        }
        b"A\r" => wire.send("A +014.62 +021.89 +001.00 +001.00 +001.00 N2\r"),
        _ => wire.send("B +014.62 +021.89 +002.00 +002.00 +002.00 Ar\r"),
    });
    let setup = Setup::new(shipped("alicat-mc", TIMEOUT), &["a.flow", "b.flow"]);
    let mut bench = Setup { addresses: &["A", "B"], ..setup }.start(&device);
    bench.reads_only("a.flow", 1.0);
    bench.reads_only("b.flow", 2.0);
    assert!(bench.contacts("a").is_empty() && bench.contacts("b").is_empty());
}

#[test]
fn two_buses_cannot_own_one_port() {
    let rig = "buses = { one.port = 'port', two.port = 'port' }
        instruments.a = { driver = 'instruments/alicat-mc.toml', bus = 'one', address = 'A' }
        instruments.b = { driver = 'instruments/alicat-mc.toml', bus = 'two', address = 'B' }";
    let fault = example::rig_with("blank", &[("rig.toml", rig)]).unwrap_err();
    assert!(fault.message.contains("put both instruments on one bus"), "{fault}");
}

#[test]
fn a_dead_unit_is_reported_once_and_leaves_the_line_to_its_neighbour() {
    let is_on = Switch::default();
    let power = is_on.clone();
    let device = Device::serial(Speaks::Rtu, move |request: &[u8], wire: &mut Wire| {
        if request[0] == 2 || power.is_on() {
            wire.send(Registers::usual().rtu(request));
        }
    });
    let setup = Setup::new(driver(TIMEOUT, &[TWO_REGISTERS]), &["a.one", "b.one"]);
    let mut bench = Setup { addresses: &["1", "2"], ..setup }.start(&device);
    bench.until(|_| device.count([1]) >= 7);
    let requests = device.requests();
    let between_tries: Vec<_> = requests.split(|request| request[0] == 1).map(<[_]>::len).collect();
    assert!(between_tries[3..7].iter().sum::<usize>() >= 12, "the neighbour's polls: {between_tries:?}");
    assert!(matches!(bench.read("a.one"), Err(Error::Silent(_))));

    is_on.set(true);
    bench.reads_only("a.one", 250.0);
    bench.reads_only("b.one", 250.0);
    assert_eq!((bench.contacts("a"), bench.contacts("b")), (vec!["lost", "regained"], vec![]));
}

#[test]
fn a_unit_that_answers_only_its_greeting_is_one_outage() {
    let identity = "identity = { read.holding = 2, equals = 4000, means = 'it is another model' }";
    let device = Device::serial(Speaks::Rtu, |request: &[u8], wire: &mut Wire| {
        if request[3] == 2 {
            wire.send(Registers::usual().rtu(request));
        }
    });
    let mut bench = Setup::new(driver(TIMEOUT / 2, &[TWO_REGISTERS, identity]), &["a.one"]).start(&device);
    bench.until(|bench| {
        bench.reports.iter().any(|it| matches!(it, Report::Contact { .. })) && device.count([1, 3, 0, 1]) >= 6
    });
    bench.reports.retain(|report| !matches!(report, Report::Identified { answer, .. } if answer == "4000"));
    assert!(matches!(bench.reports[..], [Report::Contact { lost: Some(_), .. }]), "{:?}", bench.reports);
}
