//! Limits what a server may send for each call, so that no flood of messages can use up the daemon's memory.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

pub const MAX_BYTES: usize = 1_000_000;

/// The bytes read since it was last renewed.
#[derive(Clone, Default)]
pub struct Ration(Arc<AtomicUsize>);

impl Ration {
    pub fn renew(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    pub fn is_spent(&self) -> bool {
        self.0.load(Ordering::Relaxed) > MAX_BYTES
    }
}

/// A stream that ends once its ration is spent.
pub struct Rationed<R>(pub R, pub Ration);

impl<R: AsyncRead + Unpin> AsyncRead for Rationed<R> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let (Self(stream, ration), before) = (self.get_mut(), buffer.filled().len());
        if !ration.is_spent() {
            ready!(Pin::new(stream).poll_read(context, buffer))?;
            ration.0.fetch_add(buffer.filled().len() - before, Ordering::Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}
