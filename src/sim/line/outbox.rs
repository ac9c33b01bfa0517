//! Bytes for the host: hands each reply over in chunks, none sooner than the wire could carry it.

use std::collections::VecDeque;
use std::time::Duration;

use super::Cable;
use crate::sim::tap::Frame;

/// A short reply comes in thirds, so a driver that expects it in one read is found out.
const CHUNKS: usize = 3;
/// A USB serial adapter's packet.
const MAX_CHUNK_BYTES: usize = 64;
const MAX_WAITING: usize = 16;

pub struct Outbox {
    character: Duration,
    replies: VecDeque<Outgoing>,
}

struct Outgoing {
    frame: Frame,
    start: Duration,
    sent: usize,
}

impl Outgoing {
    fn chunk_end(&self) -> usize {
        let length = self.frame.bytes.len();
        length.min(self.sent + length.div_ceil(CHUNKS).min(MAX_CHUNK_BYTES))
    }

    fn arrival(&self, bytes: usize, character: Duration) -> Duration {
        self.start + character * bytes as u32
    }
}

impl Outbox {
    pub fn new(cable: &Cable) -> Self {
        Self { character: cable.character_time(), replies: VecDeque::new() }
    }

    /// Queues a reply to begin at `earliest`, or when the wire is free.
    pub fn push(&mut self, bytes: Vec<u8>, earliest: Duration) {
        if self.replies.len() < MAX_WAITING {
            let free = self.replies.back().map(|last| last.arrival(last.frame.bytes.len(), self.character));
            let start = earliest.max(free.unwrap_or_default());
            self.replies.push_back(Outgoing { frame: Frame { bytes, ..Frame::default() }, start, sent: 0 });
        }
    }

    /// When the next chunk has crossed the wire.
    pub fn due(&self) -> Option<Duration> {
        self.replies.front().map(|reply| reply.arrival(reply.chunk_end(), self.character))
    }

    /// Writes the next chunk, and returns the reply if that was its last.
    pub fn send_chunk(&mut self, now: Duration, write: impl FnOnce(&[u8])) -> Option<Frame> {
        let reply = self.replies.front_mut()?;
        let end = reply.chunk_end();
        write(&reply.frame.bytes[reply.sent..end]);
        if reply.sent == 0 {
            reply.frame.first = now;
        }
        reply.frame.last = now;
        reply.sent = end;
        self.replies.pop_front_if(|reply| reply.sent == reply.frame.bytes.len()).map(|reply| reply.frame)
    }

    pub fn clear(&mut self) {
        self.replies.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::line::Framing;

    #[test]
    fn replies_share_the_wire_and_arrive_in_chunks() {
        let mut outbox = Outbox::new(&Cable { name: "test", baud: 10_000, framing: Framing::ModbusRtu });
        outbox.push(b"abcdefg".into(), Duration::from_millis(10));
        outbox.push(b"h".into(), Duration::from_millis(11));
        let mut chunks = Vec::new();
        while let Some(due) = outbox.due() {
            outbox.send_chunk(due, |chunk| chunks.push(format!("{} {due:?}", chunk.escape_ascii())));
        }
        assert_eq!(chunks, ["abc 13ms", "def 16ms", "g 17ms", "h 18ms"]);
    }
}
