//! A Modbus RTU line on a pseudo-terminal, which takes as long over each read as a wire and a device would.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crc::{CRC_16_MODBUS, Crc};
use nix::fcntl::OFlag;
use nix::pty::{self, PtyMaster};

pub const BAUD: u32 = 19_200;
/// From the end of a request to the start of its reply.
const LATENCY: Duration = Duration::from_millis(5);
/// With 8N1 framing.
const BITS_PER_CHARACTER: f64 = 10.0;
const GAP_CHARACTERS: f64 = 3.5;
const REQUEST_BYTES: usize = 8;
const REPLY_FRAMING_BYTES: usize = 5;
const READ_HOLDING: u8 = 3;
const CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_MODBUS);

pub struct Line {
    pub port: String,
    replies: Arc<AtomicU64>,
    /// The line hangs up, and its thread ends, once this and the client have both let go.
    _host_end: File,
}

impl Line {
    pub fn open() -> Self {
        let device_end = pty::posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        pty::grantpt(&device_end).and_then(|()| pty::unlockpt(&device_end)).unwrap();
        let port = pty::ptsname_r(&device_end).unwrap();
        let _host_end = File::options().read(true).custom_flags(OFlag::O_NOCTTY.bits()).open(&port).unwrap();
        let line = Self { port, replies: Arc::default(), _host_end };
        let replies = line.replies.clone();
        thread::spawn(move || serve(device_end, &replies));
        line
    }

    pub fn replies(&self) -> u64 {
        self.replies.load(Ordering::Relaxed)
    }
}

/// The least time from one read of this many registers to the next.
pub fn cycle(registers: u16) -> Duration {
    exchange(registers) + transit(GAP_CHARACTERS)
}

/// What a unit holds in a register.
pub fn content(unit: u8, register: u16) -> u16 {
    u16::from(unit) * 1000 + register
}

fn exchange(registers: u16) -> Duration {
    transit((REQUEST_BYTES + REPLY_FRAMING_BYTES + 2 * usize::from(registers)) as f64) + LATENCY
}

fn transit(characters: f64) -> Duration {
    Duration::from_secs_f64(characters * BITS_PER_CHARACTER / f64::from(BAUD))
}

fn serve(mut port: PtyMaster, replies: &AtomicU64) {
    let (mut request, mut free) = ([0; REQUEST_BYTES], Instant::now());
    while port.read_exact(&mut request).is_ok() {
        // A client that skips the gap gains nothing by it.
        let began = free.max(Instant::now());
        let [unit, function, ..] = request;
        assert!(function == READ_HOLDING && CRC.checksum(&request) == 0, "not a read: {request:02X?}");
        let [first, count] = [2, 4].map(|at| u16::from_be_bytes([request[at], request[at + 1]]));

        let mut reply = vec![unit, function, 2 * count as u8];
        reply.extend((first..first + count).flat_map(|register| content(unit, register).to_be_bytes()));
        reply.extend(CRC.checksum(&reply).to_le_bytes());
        thread::sleep((began + exchange(count)).saturating_duration_since(Instant::now()));
        free = Instant::now() + transit(GAP_CHARACTERS);
        if port.write_all(&reply).is_ok() {
            replies.fetch_add(1, Ordering::Relaxed);
        }
    }
}
