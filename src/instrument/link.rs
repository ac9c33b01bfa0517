//! A byte stream with a line's manners: a gap between frames, and suspicion after a failure.

use std::collections::HashSet;
use std::time::Duration;

use futures_lite::future::poll_once;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::Error;
use super::transport::{self, Stream};
use crate::site::bus::Bus;

/// Bytes that went one way, for a trace.
#[derive(Clone, Debug)]
pub struct Frame {
    pub is_sent: bool,
    pub bytes: Vec<u8>,
}

pub struct Link {
    pub bus: Bus,
    /// The last Modbus TCP request's id.
    pub transaction: u16,
    /// Every frame since this was last emptied, if it is `Some`.
    pub trace: Option<Vec<Frame>>,
    /// How many times the port has been opened.
    pub openings: u32,
    /// Whether a reply has come since this was last cleared.
    pub was_answered: bool,
    stream: Option<Box<dyn Stream>>,
    received: Vec<u8>,
    /// When the last byte, sent or received, left the line.
    idle_since: Instant,
    /// The rest that the last instrument asked for.
    pause: Duration,
    /// After a failure, the silence that must pass before the next request.
    distrust: Duration,
    /// The instruments whose next reply may not be to the request that it follows.
    suspects: HashSet<String>,
    /// Whether one was added since the last reply that doesn't name its sender.
    has_new_suspect: bool,
}

impl Link {
    /// A link that opens its port when first used, and again after losing it.
    pub fn new(bus: Bus) -> Self {
        let (received, idle_since, zero) = (Vec::new(), Instant::now(), Duration::ZERO);
        Self {
            bus,
            transaction: 0,
            trace: None,
            openings: 0,
            was_answered: false,
            stream: None,
            received,
            idle_since,
            pause: zero,
            distrust: zero,
            suspects: HashSet::new(),
            has_new_suspect: false,
        }
    }

    pub fn over(bus: Bus, stream: impl Stream + 'static) -> Self {
        Self { stream: Some(Box::new(stream)), ..Self::new(bus) }
    }

    pub fn is_open(&self) -> bool {
        self.stream.is_some()
    }

    pub fn pause_for(&mut self, pause: Duration) {
        self.pause = pause;
    }

    /// A reply needn't name its request, so a late one would pass for the answer to the next.
    pub fn distrust_until_silent_for(&mut self, silence: Duration) {
        (self.distrust, self.idle_since) = (silence, Instant::now());
    }

    /// Notes that an instrument may yet send a reply, or the rest of a line, that no request is waiting for.
    pub fn suspect(&mut self, instrument: &str) {
        self.suspects.insert(instrument.into());
        self.has_new_suspect = true;
    }

    /// Whether the reply just taken is in doubt, which the caller must then settle.
    pub fn take_suspicion(&mut self, instrument: &str, names_its_sender: bool) -> bool {
        let may_be_anothers = !names_its_sender && std::mem::take(&mut self.has_new_suspect);
        self.suspects.remove(instrument) || may_be_anothers
    }

    /// Fails if another reply follows the one just taken.
    pub async fn expect_silence(&mut self, silence: Duration) -> Result<(), Error> {
        let deadline = Instant::now() + silence;
        while is_only_noise(&self.received) && Instant::now() < deadline && self.receive_more(deadline).await? {}
        if is_only_noise(&self.received) {
            Ok(())
        } else {
            Err(Error::Garbled("two replies came, so the first was a late one".into()))
        }
    }

    /// Waits until the line is free for a request.
    pub async fn settle(&mut self) {
        const TIMER_STEP: Duration = Duration::from_millis(2);
        self.regain_trust().await;
        let free = self.idle_since + self.bus.gap.max(self.pause);
        if free > Instant::now() + TIMER_STEP * 3 {
            sleep_until(free - TIMER_STEP).await;
        }
        // The runtime's timers round up to a millisecond, which is a large part of a gap. The thread is the bus's own.
        std::thread::sleep(free.saturating_duration_since(Instant::now()));
    }

    /// After a failure, waits for silence. What comes meanwhile is kept, as it may tell of a restart.
    pub async fn regain_trust(&mut self) {
        const MAX_KEPT_BYTES: usize = 4096;
        let silence = std::mem::take(&mut self.distrust);
        // A device that never stops talking mustn't keep a safe command off the line.
        let give_up = Instant::now() + silence * 4;
        while !silence.is_zero() && self.receive_more(give_up.min(self.idle_since + silence)).await == Ok(true) {
            if self.received.len() > MAX_KEPT_BYTES {
                self.discard();
            }
            if Instant::now() >= give_up {
                break;
            }
        }
    }

    /// Opens the port if need be and takes out what came unasked, so that a request can go out at once.
    pub async fn prepare(&mut self) -> Result<Vec<u8>, Error> {
        const MAX_STRAY_READS: usize = 64;
        if !self.is_open() {
            self.stream = Some(transport::open(&self.bus).await.map_err(Error::Port)?);
            self.openings += 1;
            if !self.bus.settle.is_zero() {
                sleep(self.bus.settle).await;
                // Lets the runtime notice what came meanwhile.
                tokio::task::yield_now().await;
            }
        }
        for _ in 0..MAX_STRAY_READS {
            self.received.reserve(256);
            let Some(stream) = &mut self.stream else { break };
            match poll_once(stream.read_buf(&mut self.received)).await {
                None => break,
                // A write to a closed connection would seem to succeed.
                Some(Ok(0)) => return Err(self.lose("the port was closed at the other end")),
                Some(Err(fault)) => return Err(self.lose(fault)),
                Some(Ok(_)) => {}
            }
        }
        Ok(self.discard())
    }

    pub async fn send(&mut self, request: &[u8]) -> Result<(), Error> {
        const STALLED: Duration = Duration::from_secs(1);
        const ECHO_PATIENCE: Duration = Duration::from_millis(100);
        let stream = self.stream.as_mut().ok_or_else(|| Error::Port("the port is closed".into()))?;
        // No flush, which would block until the last bit is out. The transit time is allowed for instead.
        match timeout(STALLED, stream.write_all(request)).await {
            Ok(Ok(())) => self.idle_since = Instant::now() + self.bus.transit(request.len()),
            Ok(Err(fault)) => return Err(self.lose(fault)),
            Err(_) => return Err(self.lose("the port takes no more bytes")),
        }
        self.note(true, request);
        if self.bus.echo {
            let echo_end = |bytes: &[u8]| {
                bytes.windows(request.len().max(1)).position(|window| window == request).map(|at| at + request.len())
            };
            self.take(ECHO_PATIENCE, 2 * request.len() + 256, echo_end).await.map_err(|fault| match fault {
                Error::Port(_) => fault,
                _ => Error::Garbled("the adapter didn't echo the request, though `echo` is set".into()),
            })?;
        }
        Ok(())
    }

    /// Reads until `frame_length` finds a whole frame at the start of what has come.
    /// Frames are told by their content, as USB adapters deliver bytes in bursts with pauses between.
    pub async fn receive(
        &mut self,
        patience: Duration,
        max_bytes: usize,
        frame_length: impl Fn(&[u8]) -> Option<usize>,
    ) -> Result<Vec<u8>, Error> {
        let frame = self.take(patience, max_bytes, frame_length).await?;
        self.note(false, &frame);
        self.was_answered = true;
        Ok(frame)
    }

    async fn take(
        &mut self,
        patience: Duration,
        max_bytes: usize,
        frame_length: impl Fn(&[u8]) -> Option<usize>,
    ) -> Result<Vec<u8>, Error> {
        let began = self.idle_since.max(Instant::now());
        loop {
            if let Some(length) = frame_length(&self.received) {
                return Ok(self.received.drain(..length).collect());
            }
            if self.received.len() > max_bytes {
                self.discard();
                return Err(Error::Garbled(format!("the reply ran past {max_bytes} bytes")));
            }
            if !self.receive_more(began + patience + self.bus.transit(self.received.len()) * 2).await? {
                return Err(match self.discard() {
                    nothing if nothing.is_empty() => Error::Silent(patience.as_millis()),
                    part => {
                        Error::Garbled(format!("the reply broke off at \"{:.60}\"", part.escape_ascii().to_string()))
                    }
                });
            }
        }
    }

    /// Whether more bytes came before the deadline.
    async fn receive_more(&mut self, deadline: Instant) -> Result<bool, Error> {
        let Some(stream) = &mut self.stream else { return Ok(false) };
        self.received.reserve(256);
        match timeout_at(deadline, stream.read_buf(&mut self.received)).await {
            Err(_) => Ok(false),
            Ok(Ok(0)) => Err(self.lose("the port was closed at the other end")),
            Ok(Err(fault)) => Err(self.lose(fault)),
            Ok(Ok(_)) => {
                self.idle_since = Instant::now();
                Ok(true)
            }
        }
    }

    fn discard(&mut self) -> Vec<u8> {
        let stray: Vec<_> = self.received.drain(..).collect();
        self.note(false, &stray);
        stray
    }

    fn note(&mut self, is_sent: bool, bytes: &[u8]) {
        if let Some(trace) = self.trace.as_mut().filter(|_| !bytes.is_empty()) {
            trace.push(Frame { is_sent, bytes: bytes.into() });
        }
    }

    /// Lets go of the port at once: an adapter that comes back while it is held gets a new name.
    pub fn lose(&mut self, cause: impl ToString) -> Error {
        self.stream = None;
        Error::Port(cause.to_string())
    }
}

/// Whether these bytes are no part of any message.
pub fn is_only_noise(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| b"\0\r\n".contains(byte))
}
