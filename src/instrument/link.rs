//! A byte stream with a line's manners: a gap between frames, and silence after a failure.

use std::time::Duration;

use futures_lite::future::poll_once;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_serial::{DataBits, Parity, SerialPortBuilderExt, StopBits};

use super::Error;
use crate::site::rig;

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub struct Link {
    bus: rig::Bus,
    stream: Option<Box<dyn Stream>>,
    received: Vec<u8>,
    /// When the last byte, sent or received, left the line.
    idle_since: Instant,
    /// After a failure, the silence that must pass before the next request.
    distrust: Duration,
}

impl Link {
    /// A link that opens its port when first used, and again after losing it.
    pub fn new(bus: rig::Bus) -> Self {
        Self { bus, stream: None, received: Vec::new(), idle_since: Instant::now(), distrust: Duration::ZERO }
    }

    pub fn over(bus: rig::Bus, stream: impl Stream + 'static) -> Self {
        Self { stream: Some(Box::new(stream)), ..Self::new(bus) }
    }

    /// A reply needn't name its request, so a late one would pass for the answer to the next.
    pub fn distrust_until_silent_for(&mut self, silence: Duration) {
        (self.distrust, self.idle_since) = (silence, Instant::now());
    }

    /// Waits until the line is free for a request.
    pub async fn settle(&mut self) {
        let silence = std::mem::take(&mut self.distrust);
        // A device that never stops talking mustn't keep a safe command off the line.
        let give_up = Instant::now() + silence * 4;
        while !silence.is_zero() && self.receive_more(give_up.min(self.idle_since + silence)).await == Ok(true) {
            self.received.clear();
            if Instant::now() >= give_up {
                break;
            }
        }
        if self.idle_since + self.bus.gap > Instant::now() {
            sleep_until(self.idle_since + self.bus.gap).await;
        }
    }

    /// Opens the port if need be and discards what came unasked, so that a request can go out at once.
    pub async fn prepare(&mut self) -> Result<(), Error> {
        const MAX_STRAY_READS: usize = 64;
        let stream = match &mut self.stream {
            Some(stream) => stream,
            closed => closed.insert(open(&self.bus)?),
        };
        for _ in 0..MAX_STRAY_READS {
            if !matches!(poll_once(stream.read(&mut [0; 256])).await, Some(Ok(1..))) {
                break;
            }
        }
        self.received.clear();
        Ok(())
    }

    pub async fn send(&mut self, request: &[u8]) -> Result<(), Error> {
        const STALLED: Duration = Duration::from_secs(1);
        let stream = self.stream.as_mut().ok_or_else(|| Error::Port("the port is closed".into()))?;
        // No flush, which would block until the last bit is out. The transit time is allowed for instead.
        match timeout(STALLED, stream.write_all(request)).await {
            Ok(Ok(())) => self.idle_since = Instant::now() + self.bus.transit(request.len()),
            Ok(Err(fault)) => return Err(self.lose(fault)),
            Err(_) => return Err(self.lose("the port takes no more bytes")),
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
        let began = self.idle_since.max(Instant::now());
        loop {
            if let Some(length) = frame_length(&self.received) {
                return Ok(self.received.drain(..length).collect());
            }
            if self.received.len() > max_bytes {
                return Err(Error::Garbled(format!("the reply ran past {max_bytes} bytes")));
            }
            if !self.receive_more(began + patience + self.bus.transit(self.received.len()) * 2).await? {
                return Err(match self.received.len() {
                    0 => Error::Silent(patience.as_millis()),
                    _ => Error::Garbled(format!(
                        "the reply broke off at \"{:.60}\"",
                        self.received.escape_ascii().to_string()
                    )),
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

    /// Lets go of the port at once: an adapter that comes back while it is held gets a new name.
    fn lose(&mut self, cause: impl ToString) -> Error {
        self.stream = None;
        Error::Port(cause.to_string())
    }
}

fn open(bus: &rig::Bus) -> Result<Box<dyn Stream>, Error> {
    let port = tokio_serial::new(bus.port.to_string_lossy(), bus.baud)
        .data_bits(DataBits::try_from(bus.format.data_bits).unwrap_or(DataBits::Eight))
        .stop_bits(StopBits::try_from(bus.format.stop_bits).unwrap_or(StopBits::One))
        .parity(match bus.format.parity {
            'E' => Parity::Even,
            'O' => Parity::Odd,
            _ => Parity::None,
        })
        // A pseudo-terminal stays busy after an exclusive opener is killed.
        .exclusive(!bus.port.canonicalize().is_ok_and(|port| port.starts_with("/dev/pts")))
        .open_native_async();
    Ok(Box::new(port.map_err(|fault| Error::Port(format!("can't open the port: {fault}")))?))
}
