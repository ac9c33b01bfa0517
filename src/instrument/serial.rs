//! A serial port that wakes its thread only for bytes that arrive.
//!
//! `tokio_serial`'s stream also wakes each time that a request has drained, which is a fifth of a bus's wake-ups.

use std::io::{self, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use mio_serial::SerialStream;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio_serial::SerialPortBuilder;

/// How often a port whose buffer is full, as when flow control holds it, is tried again.
const WRITE_RETRY: Duration = Duration::from_millis(1);

pub struct SerialPort(AsyncFd<SerialStream>);

impl SerialPort {
    pub fn open(settings: &SerialPortBuilder) -> tokio_serial::Result<Self> {
        let port = SerialStream::open(settings)?;
        // SAFETY: the port owns its descriptor, and never changes it.
        Ok(Self(unsafe { AsyncFd::register_with_interest(port, Interest::READABLE) }.map_err(io::Error::from)?))
    }
}

impl AsyncRead for SerialPort {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        loop {
            let mut ready = ready!(self.0.poll_read_ready(context))?;
            if let Ok(outcome) = ready.try_io(|port| port.get_ref().read(buffer.initialize_unfilled())) {
                return Poll::Ready(outcome.map(|count| buffer.advance(count)));
            }
        }
    }
}

impl AsyncWrite for SerialPort {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match self.0.get_ref().write(bytes) {
            Err(fault) if fault.kind() == io::ErrorKind::WouldBlock => {
                let waker = context.waker().clone();
                tokio::spawn(async move {
                    tokio::time::sleep(WRITE_RETRY).await;
                    waker.wake();
                });
                Poll::Pending
            }
            outcome => Poll::Ready(outcome),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio_serial::SerialPort as _;

    use super::SerialPort;

    #[tokio::test]
    async fn a_write_that_overfills_the_port_goes_on_once_there_is_room() {
        let (mut device, end) = tokio_serial::SerialStream::pair().unwrap();
        let mut port = SerialPort::open(&tokio_serial::new(end.name().unwrap(), 9600).exclusive(false)).unwrap();
        let sent: Vec<u8> = (0..=u8::MAX).cycle().take(1 << 18).collect();
        let mut received = vec![0; sent.len()];
        tokio::try_join!(port.write_all(&sent), device.read_exact(&mut received)).unwrap();
        assert!(received == sent);
    }
}
