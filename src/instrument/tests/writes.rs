//! Writes whose fate is in doubt, and writes that bend the standard.

use super::bench::{AMPLE, Setup, TIMEOUT, TWO_REGISTERS, driver, shipped};
use super::device::{Device, Registers, Speaks, Wire, bytes};
use crate::instrument::{Error, Verb};

const WRITE: [u8; 2] = [1, 6];

/// A unit whose first write is left to `mishap`, which is given the reply that is due.
fn first_write(is_applied: bool, mishap: fn(Vec<u8>, &mut Wire)) -> Device {
    let (mut registers, mut has_happened) = (Registers::from_1(&[250]), false);
    Device::tcp(Speaks::Rtu, "", move |request: &[u8], wire: &mut Wire| {
        if !request.starts_with(&WRITE) || std::mem::replace(&mut has_happened, true) {
            wire.send(registers.rtu(request));
        } else {
            mishap(if is_applied { registers.rtu(request) } else { request.into() }, wire);
        }
    })
}

/// Silence, half a reply, a corrupted reply, and a lost connection.
const MISHAPS: [fn(Vec<u8>, &mut Wire); 4] = [
    |_, _| {},
    |reply, wire| wire.send(&reply[..4]),
    |reply, wire| wire.send([&reply[..7], &[!reply[7]]].concat()),
    |_, wire| wire.hang_up(),
];

#[test]
fn an_unanswered_write_is_read_back_and_sent_again_only_if_it_did_not_land() {
    for (is_applied, writes) in [(true, 1), (false, 2)] {
        for mishap in MISHAPS {
            let device = first_write(is_applied, mishap);
            let mut bench = Setup::new(driver(TIMEOUT, &[TWO_REGISTERS]), &[]).start(&device);
            assert_eq!((bench.write("a.two", 4000.0), device.count(WRITE)), (Ok(4000.0), writes));
            assert!(device.requests()[1].starts_with(&[1, 3, 0, 2]));
        }
    }
}

#[test]
fn a_write_that_acts_once_is_never_sent_again_and_its_outcome_is_unknown() {
    let dose = "channels.dose = { unit = 'mL', repeatable = false, read.holding = 3, write.holding = 3 }";
    for mishap in MISHAPS {
        let device = first_write(false, mishap);
        let mut bench = Setup::new(driver(TIMEOUT, &[TWO_REGISTERS, dose]), &["a.one"]).start(&device);
        assert!(matches!(bench.write("a.dose", 5.0), Err(Error::Unknown(_))));
        bench.reads_only("a.one", 250.0);
        assert_eq!(device.count(WRITE), 1);
    }
}

#[test]
fn a_write_that_is_acknowledged_but_not_applied_fails() {
    let device = first_write(false, |reply, wire| wire.send(reply));
    let mut bench = Setup::new(driver(AMPLE, &[TWO_REGISTERS]), &[]).start(&device);
    assert_eq!(bench.write("a.two", 4000.0), Err(Error::NotApplied { sent: 4000.0, found: 0.0 }));
}

#[test]
fn a_setpoint_that_is_restored_after_a_safe_command_counts_against_the_eeprom() {
    let worn = "channels.worn = { unit = 'V', writes_per_day = 1, read.holding = 3, write.holding = 3 }";
    let device = first_write(true, |reply, wire| wire.send(reply));
    let mut bench = Setup::new(driver(AMPLE, &[TWO_REGISTERS, worn]), &[]).start(&device);
    assert_eq!([bench.write("a.worn", 7.0), bench.write("a.worn", 7.0)], [Ok(7.0), Ok(7.0)]);
    assert_eq!(bench.order("a.worn", |_| Verb::MakeSafe(0.0)), Ok(0.0));
    assert!(matches!(bench.write("a.worn", 7.0), Err(Error::Refused(cause)) if cause.contains("EEPROM")));
}

#[test]
fn a_coil_takes_a_raw_value_as_well_as_on_and_off() {
    let device = Device::serial(Speaks::Rtu, |request: &[u8], wire: &mut Wire| match request[1] {
        5 => wire.send(request),
        _ => wire.send(bytes("01 01 01 01 90 48")),
    });
    let mut bench = Setup::new(shipped("waveshare-relay-d", AMPLE), &[]).start(&device);
    assert_eq!(bench.order("a.relay_1", |permit| Verb::Pulse(0.7, permit)), Ok(1.0));
    assert_eq!(bench.write("a.relay_1", 1.0), Ok(1.0));
    assert!(matches!(bench.order("a.relay_1", |permit| Verb::Pulse(6553.6, permit)), Err(Error::Refused(_))));
    let writes: Vec<_> = device.requests().into_iter().filter(|request| request[1] == 5).collect();
    assert_eq!(writes, ["01 05 02 00 00 07 8D B0", "01 05 00 00 FF 00 8C 3A"].map(bytes));
}
