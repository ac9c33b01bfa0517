//! Right bytes, which could be given a wrong meaning.

use super::bench::{AMPLE, Setup, driver, shipped};
use super::device::{Device, Registers, Speaks, Wire, bytes};

const BLOCKS: &str = "modbus.max_block = 8";

fn unit(mut registers: Registers) -> Device {
    Device::serial(Speaks::Rtu, move |request: &[u8], wire: &mut Wire| wire.send(registers.rtu(request)))
}

#[test]
fn each_byte_order_applies_to_one_value_and_not_across_its_block() {
    for (order, registers) in [
        ("abcd", [0x41FB, 0x77DA, 0x0102, 0x0304]),
        ("badc", [0xFB41, 0xDA77, 0x0201, 0x0403]),
        ("cdab", [0x77DA, 0x41FB, 0x0304, 0x0102]),
        ("dcba", [0xDA77, 0xFB41, 0x0403, 0x0201]),
    ] {
        let whole = format!("{{ holding = 3, type = 'u32', order = '{order}' }}");
        let channels = format!(
            "channels.real = {{ unit = 'V', read = {{ holding = 1, type = 'f32', order = '{order}' }} }}
            channels.whole = {{ unit = 'V', read = {whole}, write = {whole} }}"
        );
        let device = unit(Registers::from_1(&registers));
        let mut bench = Setup::new(driver(AMPLE, &[BLOCKS, &channels]), &["a.real", "a.whole"]).start(&device);
        bench.reads_only("a.real", 31.433521);
        bench.reads_only("a.whole", 16_909_060.0);
        assert!(device.requests().iter().all(|request| request.starts_with(&[1, 3, 0, 1, 0, 4])), "{order}");

        assert_eq!(bench.write("a.whole", 16_909_060.0), Ok(16_909_060.0));
        let written = [&[1, 16, 0, 3, 0, 2, 4][..], &registers[2].to_be_bytes(), &registers[3].to_be_bytes()].concat();
        assert_eq!(device.count(written), 1, "{order}");
    }
}

#[test]
fn registers_count_from_zero_and_a_manuals_numbering_is_refused_with_the_address_meant() {
    let reading = |at| Setup::new(driver(AMPLE, &[BLOCKS, &format!("channels.x = {{ unit = 'V', read.{at} }}")]), &[]);
    let device = unit(Registers(std::array::from_fn(|n| n as u16)));
    assert_eq!(reading("holding = 1").start(&device).read("a.x"), Ok(1.0));
    assert_eq!(device.requests(), [bytes("01 03 00 01 00 01 D5 CA")]);
    for numbered in ["holding = 40002", "holding = '40002'", "holding = 400002", "input = 30002", "discrete = 10002"] {
        let fault = reading(numbered).load(&device.endpoint).unwrap_err();
        assert!(fault.message.contains("mean address 1 on the wire"), "{fault}");
    }
}

#[test]
fn a_sentinel_is_a_fault_before_scaling_and_spoils_no_other_channel() {
    for (kind, sentinel) in [
        ("type = 'i16', sentinels = [0x8000]", [0x8000, 0]),
        ("type = 'i16', sentinels = [-32768]", [0x8000, 0]),
        ("type = 'u16', sentinels = [0x8000], bits = [0, 11]", [0x8000, 0]),
        ("type = 'i32', sentinels = [0x80000000]", [0x8000, 0]),
        ("type = 'f32', sentinels = [-999.9]", [0xC479, 0xF99A]),
        ("type = 'f32'", [0x7FC0, 0]),
    ] {
        let channels = format!(
            "channels.probe = {{ unit = 'K', read = {{ holding = 2, scale = 0.1, {kind} }} }}
            channels.other = {{ unit = 'K', read.holding = 1 }}"
        );
        let device = Device::serial(Speaks::Rtu, move |request: &[u8], wire: &mut Wire| {
            let [high, low] = if wire.turn == 0 { sentinel } else { [0, 0] };
            wire.send(Registers::from_1(&[250, high, low]).rtu(request));
        });
        let mut bench = Setup::new(driver(AMPLE, &[BLOCKS, &channels]), &["a.probe", "a.other"]).start(&device);
        bench.reads_only("a.probe", 0.0);
        assert!(bench.readings("a.probe")[0].is_err(), "{kind}");
        assert_eq!(bench.readings("a.other")[0], Ok(250.0));
    }
}

#[test]
fn status_codes_shift_no_field_and_are_read_as_flags() {
    for (codes, is_held, is_flow_good) in [("", 0.0, true), (" LCK", 0.0, true), (" LCK MOV HLD", 1.0, false)] {
        let device = Device::serial(Speaks::Lines, move |request: &[u8], wire: &mut Wire| match request {
            b"AVE\r" => wire.send("A 10v05\r"),
            _ => wire.send(format!("A +014.70 +025.00 +003.00 +004.00 +005.00 N2{codes}\r")),
        });
        let mut bench = Setup { addresses: &["A"], ..Setup::new(shipped("alicat-mc", AMPLE), &[]) }.start(&device);
        assert_eq!(bench.write("a.setpoint", 5.0), Ok(5.0));
        assert_eq!(bench.read("a.held_closed"), Ok(is_held));
        assert_eq!(bench.read("a.flow").ok(), is_flow_good.then_some(4.0));
    }
}
