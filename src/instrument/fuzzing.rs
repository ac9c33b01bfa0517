//! Plays arbitrary bytes as an instrument's replies, for the property tests and for `.fuzz/`.
//!
//! An input is a byte that picks an example of a shipped driver, a byte that picks a [`Framing`],
//! and then the reply to each request in turn, behind a byte with its length.

use std::sync::{Arc, LazyLock};

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::link::{Frame, Link};
use super::{Error, Value, examples, framing, modbus, trace};
use crate::site::bus::{Bus, Endpoint, Host};
use crate::site::driver::{Driver, Example};
use crate::site::{Files, example};

static DRIVERS: LazyLock<Vec<Arc<Driver>>> = LazyLock::new(|| {
    let mut files = Files::from_texts("".as_ref(), example::drivers().collect());
    let names = example::drivers().map(|(name, _)| name).filter(|name| name.ends_with(".toml"));
    names.map(|name| Driver::load(&mut files, &name).unwrap()).collect()
});

#[derive(Clone, Copy)]
enum Framing {
    AsGiven,
    /// With a correct checksum added, which chance would never find.
    Sealed,
    Echoed,
    ModbusTcp,
}

const FRAMINGS: [Framing; 4] = [Framing::AsGiven, Framing::Sealed, Framing::Echoed, Framing::ModbusTcp];

/// Panics only if the code under test does, or gives a value that is no number.
pub fn frames(input: &[u8]) {
    let Some(([subject, framing], mut rest)) = input.split_first_chunk() else { return };
    let (driver, example) = subjects().cycle().nth(usize::from(*subject)).unwrap();
    let mut replies = Vec::new();
    while let Some((length, after)) = rest.split_first() {
        let (reply, after) = after.split_at(after.len().min(usize::from(*length)));
        replies.push(reply.to_vec());
        rest = after;
    }
    match outcome(driver, example, FRAMINGS[usize::from(*framing) % FRAMINGS.len()], &replies) {
        Ok(Value::Number(number)) => assert!(number.is_finite()),
        Ok(Value::Series(points)) => assert!(points.as_flattened().iter().all(|number| number.is_finite())),
        Err(_) => {}
    }
}

/// Each example's own replies in each framing, as inputs of [`frames`].
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (subject, (driver, example)) in subjects().enumerate() {
        for framing in FRAMINGS {
            let mut seed = vec![u8::try_from(subject).unwrap(), framing as u8];
            for (id, reply) in (1..).zip(replies_of(driver, example)) {
                let reply = match (framing, data_of(driver, &reply)) {
                    (Framing::Sealed, Some(data)) => data,
                    (Framing::ModbusTcp, Some(data)) if driver.modbus.is_some() => {
                        [&[0, id, 0, 0, 0, data.len() as u8], &data[..]].concat()
                    }
                    _ => reply,
                };
                seed.push(u8::try_from(reply.len()).unwrap_or(u8::MAX));
                seed.extend(reply.iter().take(u8::MAX.into()));
            }
            seeds.push(seed);
        }
    }
    seeds
}

fn subjects() -> impl Iterator<Item = (&'static Arc<Driver>, &'static Example)> + Clone {
    DRIVERS.iter().flat_map(|driver| driver.examples.iter().map(move |example| (driver, example)))
}

/// What the instrument sends after each of the example's requests.
fn replies_of(driver: &Driver, example: &Example) -> Vec<Vec<u8>> {
    let bytes = |turn: &String| examples::bytes_of(turn, driver.modbus.is_some()).unwrap();
    let answers = example.wire.split(|turn| turn.starts_with('>')).skip(1);
    answers.map(|turns| turns.iter().flat_map(bytes).collect()).collect()
}

fn data_of(driver: &Driver, frame: &[u8]) -> Option<Vec<u8>> {
    match &driver.text {
        Some(protocol) => framing::unwrap(protocol, frame).ok(),
        None => frame.split_last_chunk::<2>().map(|(data, _)| data.to_vec()),
    }
}

fn sealed(driver: &Driver, data: &[u8]) -> Vec<u8> {
    match &driver.text {
        Some(protocol) if protocol.checksum.is_some() => framing::wrap(protocol, data).unwrap_or_default(),
        Some(protocol) => [&protocol.reply_start.0, data, &protocol.reply_end.0].concat(),
        None => modbus::rtu_frame(data),
    }
}

/// What comes of the example's read or write if these are the replies. The link is in memory, and its clock is paused.
fn outcome(driver: &Arc<Driver>, example: &Example, framing: Framing, replies: &[Vec<u8>]) -> Result<Value, Error> {
    let nowhere = Host { name: String::new(), port: 0 };
    let endpoint = match framing {
        Framing::ModbusTcp if driver.modbus.is_some() => Endpoint::ModbusTcp(nowhere),
        _ => Endpoint::Tcp(nowhere),
    };
    let bus = Bus { echo: matches!(framing, Framing::Echoed), ..Bus::plain(endpoint, &driver.line) };
    let instrument = examples::instrument_of(driver, example);
    for bytes in replies {
        trace::describe(&bus, &instrument, &Frame { is_sent: false, bytes: bytes.clone() });
    }
    let play = async |mut line: DuplexStream| {
        let (mut replies, mut request) = (replies.iter(), [0; 512]);
        while let Ok(length @ 1..) = line.read(&mut request).await {
            let bytes = match (framing, replies.next()) {
                (_, None) => continue,
                (Framing::Sealed, Some(data)) => sealed(driver, data),
                (Framing::Echoed, Some(reply)) => [&request[..length], reply].concat(),
                (_, Some(reply)) => reply.clone(),
            };
            let _ = line.write_all(&bytes).await;
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        tokio::join!(play(theirs), examples::perform(Link::over(bus, ours), driver, example)).1.unwrap()
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::mutation::mutate;
    use crate::site::driver::{Bytes, Checksum, Kind, Text};

    const TOKENS: &[&str] =
        &["1e999", "-", ".", ",", "NaN", "\0", "\r", "\n", "\u{2}", "\u{3}", "99999999999999999999"];

    #[test]
    fn no_mutated_or_random_reply_panics_or_gives_a_value_that_is_no_number() {
        let mut rng = Rng::with_seed(1);
        for seed in seeds() {
            let (head, replies) = seed.split_at(2);
            for _ in 0..3 {
                frames(&[head, &mutate(replies, TOKENS, &mut rng)].concat());
            }
            frames(&[head.to_vec(), (0..rng.usize(..40)).map(|_| rng.u8(..)).collect()].concat());
        }
    }

    #[test]
    fn a_series_with_an_infinite_number_in_either_column_gives_no_value() {
        let is_series = |driver: &Driver, name: &String| driver.channels[name].kind == Kind::Series;
        let (driver, example) =
            subjects().find(|(driver, example)| example.read.iter().any(|name| is_series(driver, name))).unwrap();
        let is_good = |reply: &str| outcome(driver, example, Framing::Sealed, &[reply.into()]).is_ok();
        assert_eq!(["1,2", "1e999,2", "1,1e999"].map(is_good), [true, false, false]);
    }

    #[test]
    fn a_checksummed_reply_with_any_byte_changed_gives_no_value() {
        let (mut rng, mut tried) = (Rng::with_seed(2), 0);
        let is_checked = |driver: &Driver| driver.text.as_ref().is_none_or(|text| text.checksum.is_some());
        for (driver, example) in subjects().filter(|(driver, example)| is_checked(driver) && example.error.is_none()) {
            let sound = replies_of(driver, example);
            assert!(outcome(driver, example, Framing::AsGiven, &sound).is_ok(), "{:?}", example.wire);
            for (turn, at) in
                sound.iter().enumerate().flat_map(|(turn, reply)| (0..reply.len()).map(move |at| (turn, at)))
            {
                for damage in [1 << rng.u8(..8), rng.u8(1..)] {
                    let mut replies = sound.clone();
                    replies[turn][at] ^= damage;
                    assert!(outcome(driver, example, Framing::AsGiven, &replies).is_err(), "{replies:02X?}");
                    tried += 1;
                }
            }
        }
        assert!(tried > 100, "too few shipped examples have checksums");
    }

    #[test]
    fn every_framing_gives_its_data_back_and_notices_a_changed_byte() {
        let mut rng = Rng::with_seed(3);
        for _ in 0..2000 {
            let (start, end) = (Bytes(b"\x02"[..rng.usize(..2)].into()), Bytes(b"\r\n"[..rng.usize(1..3)].into()));
            let protocol = Text {
                send_start: start.clone(),
                reply_start: start.clone(),
                send_end: end.clone(),
                reply_end: end,
                length_byte: rng.bool().then(|| rng.u8(..8)),
                checksum: rng.choice([Checksum::Crc16Xmodem, Checksum::Crc16Modbus, Checksum::Sum8, Checksum::Xor8]),
                checksum_in_hex: rng.bool(),
                ..Text::default()
            };
            let data: Vec<_> = (0..rng.usize(1..20)).map(|_| rng.u8(..)).collect();
            let mut frame = framing::wrap(&protocol, &data).unwrap();
            assert_eq!(framing::length(&protocol, Some(data.len()), &frame), Some(frame.len()));
            assert_eq!(framing::unwrap(&protocol, &frame).as_ref(), Ok(&data));

            let mangled = mutate(&frame, TOKENS, &mut rng);
            assert!(framing::length(&protocol, None, &mangled).is_none_or(|end| (1..=mangled.len()).contains(&end)));

            frame[start.0.len() + usize::from(protocol.length_byte.is_some()) + rng.usize(..data.len())] ^= rng.u8(1..);
            assert!(framing::unwrap(&protocol, &frame).is_err(), "{protocol:?} took {frame:02X?}");
        }
    }
}
