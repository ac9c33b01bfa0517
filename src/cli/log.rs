//! The daemon's log: entries with fields if standard error is systemd's journal, and otherwise lines.
//!
//! Either goes through a bounded queue, so a full pipe or a stalled journal costs entries and holds up no thread.
//! That is why `tracing-journald`, which sends from the thread that logs, isn't used.

use std::fmt;
use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

const JOURNAL: &str = "/run/systemd/journal/socket";
/// Keeps an entry within one datagram.
const MAX_VALUE_BYTES: usize = 8 << 10;

/// Dropping the result writes out what is queued.
pub fn start() -> WorkerGuard {
    let queue = NonBlockingBuilder::default().buffered_lines_limit(1000);
    // The link says each cause once, where lapin would say it at every attempt.
    let own_lines = Targets::new().with_default(LevelFilter::INFO).with_target("lapin", LevelFilter::OFF);
    // rmcp logs what a tool's server sends, which may be a task's data.
    let own_lines = own_lines.with_target("rmcp", LevelFilter::OFF);
    if let Some(socket) = is_journal().then(UnixDatagram::unbound).and_then(Result::ok) {
        let (log, flush) = queue.finish(Journal(socket));
        tracing_subscriber::registry().with(Entries(log)).with(own_lines).init();
        return flush;
    }
    let (log, flush) = queue.finish(io::stderr());
    tracing_subscriber::fmt().with_writer(log).with_target(false).finish().with(own_lines).init();
    flush
}

/// The variable alone may have been inherited, as by a terminal that systemd started.
fn is_journal() -> bool {
    let stream = nix::sys::stat::fstat(io::stderr()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// Each write is one entry.
struct Journal(UnixDatagram);

impl Write for Journal {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        self.0.send_to(entry, JOURNAL)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Entries(NonBlocking);

impl<S: Subscriber> Layer<S> for Entries {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut entry = Entry::default();
        event.record(&mut entry);
        let _ = self.0.clone().write_all(&entry.finish(*event.metadata().level()));
    }
}

/// In the journal's native protocol.
#[derive(Default)]
struct Entry {
    bytes: Vec<u8>,
    message: String,
    /// The fields again, since `journalctl` shows only the message unless it is asked.
    details: String,
}

impl Entry {
    /// The form with a length, in which no value can pose as another field.
    fn put(&mut self, name: &str, value: &str) {
        let value = &value[..value.floor_char_boundary(MAX_VALUE_BYTES)];
        let length = (value.len() as u64).to_le_bytes();
        self.bytes.extend([name.as_bytes(), b"\n", &length, value.as_bytes(), b"\n"].concat());
    }

    fn finish(mut self, level: Level) -> Vec<u8> {
        let priority = match level {
            Level::ERROR => "3",
            Level::WARN => "4",
            _ => "6",
        };
        let message = super::output::printable(&super::output::inline(&format!("{}{}", self.message, self.details)));
        self.put("MESSAGE", &message);
        self.put("PRIORITY", priority);
        self.put("SYSLOG_IDENTIFIER", "labharness");
        self.bytes
    }
}

impl Visit for Entry {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "message" {
            return self.message.push_str(value);
        }
        self.details += &format!(" {field}={value}");
        self.put(&field.name().to_ascii_uppercase().replace('.', "_"), value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_sent_with_its_length_and_cut_between_characters() {
        let mut entry = Entry::default();
        entry.put("BY", "a\nPRIORITY=0");
        assert_eq!(entry.bytes, b"BY\n\x0c\0\0\0\0\0\0\0a\nPRIORITY=0\n");
        entry.bytes.clear();
        entry.put("BY", &"€".repeat(MAX_VALUE_BYTES));
        assert_eq!(entry.bytes.len(), "BY\n\n".len() + 8 + MAX_VALUE_BYTES / 3 * 3);
    }
}
