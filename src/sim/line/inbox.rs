//! Bytes from the host: splits them into requests, and says when a device would act on each.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Cable, Framing};
use crate::sim::tap::Frame;

const LATENCY: Duration = Duration::from_millis(3);
const MAX_FRAME_BYTES: usize = 256;
/// Bytes that arrive with this many requests waiting are lost, as when a device's buffer overruns.
const MAX_WAITING: usize = 16;

pub struct Inbox {
    framing: Framing,
    character: Duration,
    /// Requests in order of arrival. The last may still be growing.
    frames: VecDeque<Frame>,
    /// When the last byte received will have crossed the wire.
    busy_until: Duration,
    previous_byte: u8,
}

impl Inbox {
    pub fn new(cable: &Cable) -> Self {
        let (framing, character) = (cable.framing, cable.character_time());
        Self { framing, character, frames: VecDeque::new(), busy_until: Duration::ZERO, previous_byte: 0 }
    }

    pub fn receive(&mut self, bytes: &[u8], now: Duration) {
        for &byte in bytes {
            let previous = std::mem::replace(&mut self.previous_byte, byte);
            let completes_crlf = self.framing != Framing::ModbusRtu && [previous, byte] == *b"\r\n";
            if !completes_crlf && self.frames.back().is_none_or(|frame| self.has_ended(frame, now)) {
                if self.frames.len() == MAX_WAITING {
                    return;
                }
                self.frames.push_back(Frame { first: now, ..Frame::default() });
            }
            self.busy_until = self.busy_until.max(now) + self.character;
            if let Some(frame) = self.frames.back_mut() {
                frame.bytes.push(byte);
                frame.last = self.busy_until;
            }
        }
    }

    /// When the oldest request takes effect, unless it still lacks its terminator.
    pub fn due(&self) -> Option<Duration> {
        let frame = self.frames.front()?;
        match self.framing {
            Framing::ModbusRtu => Some(frame.last + self.frame_gap().max(LATENCY)),
            Framing::Text(_) => self.has_ended(frame, frame.last).then(|| frame.last + LATENCY),
        }
    }

    pub fn pop(&mut self, now: Duration) -> Option<Frame> {
        if self.due()? <= now { self.frames.pop_front() } else { None }
    }

    fn has_ended(&self, frame: &Frame, now: Duration) -> bool {
        frame.bytes.len() >= MAX_FRAME_BYTES
            || match self.framing {
                Framing::ModbusRtu => now >= frame.last + self.frame_gap(),
                Framing::Text(ends) => frame.bytes.iter().rev().take(2).any(|byte| ends.contains(byte)),
            }
    }

    fn frame_gap(&self) -> Duration {
        self.character * 7 / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A millisecond a character.
    fn inbox(framing: Framing) -> Inbox {
        Inbox::new(&Cable { name: "test", baud: 10_000, framing })
    }

    fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn only_silence_separates_modbus_frames() {
        let mut inbox = inbox(Framing::ModbusRtu);
        inbox.receive(b"abcd", ms(0));
        inbox.receive(b"ef", ms(6));
        assert_eq!(inbox.pop(ms(11)), None);
        inbox.receive(b"gh", ms(12));
        assert_eq!(inbox.pop(ms(12)), Some(Frame { bytes: b"abcdef".into(), first: ms(0), last: ms(8) }));
        assert_eq!(inbox.pop(ms(20)).unwrap().bytes, b"gh");
    }

    #[test]
    fn text_waits_for_its_terminator_and_keeps_a_crlf_whole() {
        let mut inbox = inbox(Framing::Text(b"\r\x05"));
        inbox.receive(b"PR", ms(0));
        assert_eq!(inbox.due(), None);
        inbox.receive(b"1\r\n\x05", ms(50));
        assert_eq!(inbox.due(), Some(ms(56)));
        assert_eq!(inbox.pop(ms(60)).unwrap().bytes, b"PR1\r\n");
        assert_eq!(inbox.pop(ms(60)).unwrap().bytes, b"\x05");
    }

    #[test]
    fn a_flood_overruns_the_device_instead_of_queueing() {
        let mut inbox = inbox(Framing::Text(b"\r"));
        inbox.receive(&b"A\r".repeat(1000), ms(0));
        assert_eq!(std::iter::from_fn(|| inbox.pop(ms(100))).count(), MAX_WAITING);
    }
}
