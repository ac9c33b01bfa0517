//! Replies that come late, unasked, or not at all.

use std::thread::sleep;

use super::bench::{LINES, Setup, TIMEOUT, TWO_REGISTERS, driver};
use super::device::{Device, Registers, Script, Speaks, Switch, Wire};
use crate::instrument::Error;

/// When a reply that missed its time-out turns up.
#[derive(Clone, Copy)]
enum Late {
    InTheQuietPeriod,
    AheadOfTheNextReply,
    /// The device was too busy to hear the next request.
    InPlaceOfTheNextReply,
}

/// Answers every request, but the second one late. The retry begins with the first, which has another answer.
fn second_reply(late: Late, mut answer: impl FnMut(&[u8]) -> Vec<u8> + Send + 'static) -> impl Script {
    let mut held = Vec::new();
    move |request: &[u8], wire: &mut Wire| match (wire.turn, late) {
        (1, Late::InTheQuietPeriod) => {
            sleep(TIMEOUT * 3 / 2);
            wire.send(answer(request));
        }
        (1, _) => held = answer(request),
        (2, Late::InPlaceOfTheNextReply) => wire.send(std::mem::take(&mut held)),
        _ => wire.send([std::mem::take(&mut held), answer(request)].concat()),
    }
}

fn keeps_both_apart(device: &Device, parts: &[&str]) {
    let mut bench = Setup::new(driver(TIMEOUT, parts), &["a.one", "a.two"]).start(device);
    bench.reads_only("a.two", 4000.0);
    bench.reads_only("a.one", 250.0);
}

fn late_rtu(late: Late) {
    let script = || second_reply(late, |request| Registers::usual().rtu(request));
    keeps_both_apart(&Device::serial(Speaks::Rtu, script()), &[TWO_REGISTERS]);
    keeps_both_apart(&Device::tcp(Speaks::Rtu, "", script()), &[TWO_REGISTERS]);
}

#[test]
fn an_rtu_reply_in_the_quiet_period_is_dropped() {
    late_rtu(Late::InTheQuietPeriod);
}

#[test]
fn an_rtu_reply_after_the_quiet_period_is_not_taken_for_the_next() {
    late_rtu(Late::AheadOfTheNextReply);
}

#[test]
fn a_late_rtu_reply_is_not_believed_for_being_the_only_one() {
    late_rtu(Late::InPlaceOfTheNextReply);
}

#[test]
fn a_neighbours_answer_does_not_vouch_for_a_unit_that_owes_a_reply() {
    let (mut held, mut has_stalled) = (None, false);
    let device = Device::serial(Speaks::Rtu, move |request: &[u8], wire: &mut Wire| {
        let reply = Registers::usual().rtu(request);
        match (request[0], request[3]) {
            (1, 2) if !has_stalled => (held, has_stalled) = (Some(reply), true),
            (1, _) => wire.send(held.take().unwrap_or(reply)),
            _ => wire.send(reply),
        }
    });
    let setup = Setup::new(driver(TIMEOUT, &[TWO_REGISTERS]), &["a.one", "a.two", "b.one"]);
    let mut bench = Setup { addresses: &["1", "2"], ..setup }.start(&device);
    bench.reads_only("a.two", 4000.0);
    bench.reads_only("a.one", 250.0);
}

#[test]
fn a_late_tcp_reply_is_told_by_its_id() {
    for late in [Late::AheadOfTheNextReply, Late::InPlaceOfTheNextReply] {
        let device = Device::tcp(Speaks::ModbusTcp, "", second_reply(late, |request| Registers::usual().tcp(request)));
        keeps_both_apart(&device, &[TWO_REGISTERS]);
    }
}

#[test]
fn a_tcp_reply_torn_by_its_time_out_does_not_shift_later_frames() {
    let (mut rest, mut is_torn) = (Vec::new(), false);
    let device = Device::tcp(Speaks::ModbusTcp, "", move |request: &[u8], wire: &mut Wire| {
        let mut reply = Registers::usual().tcp(request);
        if wire.turn > 0 {
            wire.send(std::mem::take(&mut rest));
        }
        rest = if std::mem::replace(&mut is_torn, true) { Vec::new() } else { reply.split_off(9) };
        wire.send(reply);
    });
    keeps_both_apart(&device, &[TWO_REGISTERS]);
}

#[test]
fn a_late_line_is_not_taken_for_another_query_of_the_same_shape() {
    let channels = "channels.one = { unit = 'V', read = { send = 'ONE?', reply = '{value}' } }
        channels.two = { unit = 'V', read = { send = 'TWO?', reply = '{value}' } }";
    for late in [Late::InTheQuietPeriod, Late::AheadOfTheNextReply, Late::InPlaceOfTheNextReply] {
        let script = second_reply(late, |request| if request == b"ONE?\n" { "250\n" } else { "4000\n" }.into());
        keeps_both_apart(&Device::serial(Speaks::Lines, script), &[LINES, channels]);
    }
}

#[test]
fn a_late_reading_is_not_an_entry_of_the_error_queue() {
    let meter = "text.errors = { send = 'SYST:ERR?', entry = '{code},{words:text}', empty = ['0,{words:text}'] }
        channels.current = { unit = 'A', read = { send = ':READ?', reply = '{value}' } }
        channels.source = { unit = 'V', write.send = ':SOUR {value}' }";
    let (is_awake, mut held) = (Switch::default(), "");
    let awake = is_awake.clone();
    let device = Device::serial(Speaks::Lines, move |request: &[u8], wire: &mut Wire| match request {
        b":READ?\n" if awake.is_on() => wire.send("1.5\n"),
        b":READ?\n" => held = "-2.18E-09\n",
        b"SYST:ERR?\n" => wire.send(format!("{}0,\"No error\"\n", std::mem::take(&mut held))),
        _ => {}
    });
    let mut bench = Setup::new(driver(TIMEOUT, &[LINES, meter]), &[]).start(&device);
    assert!(matches!(bench.read("a.current"), Err(Error::Silent(_))));
    is_awake.set(true);
    assert_eq!(bench.write("a.source", 2.0), Ok(2.0));
    assert_eq!(bench.read("a.current"), Ok(1.5));
}

#[test]
fn an_acknowledgement_is_not_the_answer_to_the_next_query() {
    // One that is declared may look like a reading. One that the driver forgot is told by its shape.
    for (declared, acknowledgement) in [(", reply = 'OK'", "OK\n"), (", reply = '{set}'", "40\n"), ("", "OK\n")] {
        let oven = format!(
            "channels.pv = {{ unit = 'K', read = {{ send = 'PV?', reply = '{{value}}' }} }}
            channels.sp = {{ unit = 'K', write = {{ send = 'SET {{value}}'{declared} }} }}"
        );
        let device = Device::serial(Speaks::Lines, move |request: &[u8], wire: &mut Wire| {
            if request == b"PV?\n" {
                return wire.send("25.0\n");
            }
            sleep(TIMEOUT / 10);
            wire.send(acknowledgement);
        });
        let mut bench = Setup::new(driver(TIMEOUT, &[LINES, &oven]), &[]).start(&device);
        assert_eq!((bench.write("a.sp", 40.0), bench.read("a.pv")), (Ok(40.0), Ok(25.0)));
    }
}

const RELAY_BOARD: &str = "text.ignore = ['EVENT {relay}']
    channels.relay = { kind = 'switch', write.send = 'ON {value}' }
    channels.status = { unit = 'V', read = { send = 'STATUS', reply = '{value}' } }";

#[test]
fn a_reply_that_comes_only_on_a_change_is_neither_awaited_nor_taken_for_the_status() {
    let device = Device::serial(Speaks::Lines, |request: &[u8], wire: &mut Wire| match (wire.turn, request) {
        (_, b"STATUS\n") => wire.send("EVENT 2\n8\n"),
        (0, _) => wire.send("EVENT 1\n"),
        _ => {}
    });
    let mut bench = Setup::new(driver(TIMEOUT, &[LINES, RELAY_BOARD]), &[]).start(&device);
    assert_eq!([bench.write("a.relay", 1.0), bench.write("a.relay", 1.0)], [Ok(1.0), Ok(1.0)]);
    assert_eq!((bench.read("a.status"), device.count("ON 1")), (Ok(8.0), 2));
}

#[test]
fn the_tail_of_an_event_that_straddles_a_request_is_not_the_status() {
    let device = Device::serial(Speaks::Lines, |_: &[u8], wire: &mut Wire| {
        wire.send(["8\nEVENT ", "1\n8\n", "8\n"][wire.turn.min(2)]);
    });
    Setup::new(driver(TIMEOUT, &[LINES, RELAY_BOARD]), &["a.status"]).start(&device).reads_only("a.status", 8.0);
}
