//! A scripted instrument at the far end of a pseudo-terminal or a loopback socket.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty;
use tempfile::TempDir;

use crate::instrument::modbus::rtu_frame;

/// Called with each whole request.
pub trait Script: FnMut(&[u8], &mut Wire) + Send + 'static {}
impl<T: FnMut(&[u8], &mut Wire) + Send + 'static> Script for T {}

#[derive(Clone, Copy, PartialEq)]
pub enum Speaks {
    Lines,
    Rtu,
    ModbusTcp,
}

impl Speaks {
    fn request_length(self, bytes: &[u8]) -> Option<usize> {
        let length = match self {
            Self::Lines => bytes.iter().position(|byte| b"\r\n".contains(byte))? + 1,
            Self::Rtu if *bytes.get(1)? < 15 => 8,
            Self::Rtu => 9 + usize::from(*bytes.get(6)?),
            Self::ModbusTcp => 6 + usize::from(*bytes.get(5)?),
        };
        (bytes.len() >= length).then_some(length)
    }
}

pub struct Wire {
    file: File,
    /// How many requests came before this one since the port was opened.
    pub turn: usize,
    is_cut: bool,
}

impl Wire {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        // The bus may have hung up, which the next read shows.
        let _ = self.file.write_all(bytes.as_ref());
    }

    pub fn hang_up(&mut self) {
        self.is_cut = true;
    }
}

/// A flag that a test and its script share.
#[derive(Clone, Default)]
pub struct Switch(Arc<AtomicBool>);

impl Switch {
    pub fn set(&self, is_on: bool) {
        self.0.store(is_on, Ordering::SeqCst);
    }

    pub fn is_on(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

/// Dropping it unplugs it.
pub struct Device {
    /// The key of a bus that reaches it.
    pub endpoint: String,
    shared: Shared,
    thread: Option<JoinHandle<()>>,
    folder: Option<TempDir>,
}

impl Device {
    pub fn serial(speaks: Speaks, script: impl Script) -> Self {
        let folder = TempDir::new().unwrap();
        let mut device = Self::serial_at(&folder.path().join("port"), speaks, script);
        device.folder = Some(folder);
        device
    }

    /// On a new pseudo-terminal, at which the symbolic link `name` is pointed.
    pub fn serial_at(name: &Path, speaks: Speaks, mut script: impl Script) -> Self {
        let master = pty::posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        pty::grantpt(&master).and_then(|()| pty::unlockpt(&master)).unwrap();
        let (terminal, name) = (pty::ptsname_r(&master).unwrap(), name.to_owned());
        // Reading the master fails while nobody holds the terminal open.
        let held = File::options().read(true).custom_flags(OFlag::O_NOCTTY.bits()).open(&terminal).unwrap();
        std::os::unix::fs::symlink(terminal, &name).unwrap();
        Self::spawn(format!("port = {name:?}"), move |shared| {
            shared.serve(master.as_fd().try_clone_to_owned().unwrap(), speaks, &mut script);
            // First, as the terminal's number goes to another test once it is closed.
            let _ = std::fs::remove_file(name);
            drop((master, held));
        })
    }

    /// Takes one connection after another, and sends `banner` as each begins.
    pub fn tcp(speaks: Speaks, banner: &'static str, mut script: impl Script) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let key = if speaks == Speaks::ModbusTcp { "modbus_tcp" } else { "tcp" };
        Self::spawn(format!("{key} = '{}'", listener.local_addr().unwrap()), move |shared| {
            while shared.awaits_input(&listener) {
                let (mut stream, _) = listener.accept().unwrap();
                if stream.set_nodelay(true).and_then(|()| stream.write_all(banner.as_bytes())).is_ok() {
                    shared.serve(stream.into(), speaks, &mut script);
                }
            }
        })
    }

    pub fn requests(&self) -> Vec<Vec<u8>> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// How many requests began with these bytes.
    pub fn count(&self, start: impl AsRef<[u8]>) -> usize {
        self.requests().iter().filter(|request| request.starts_with(start.as_ref())).count()
    }

    fn spawn(endpoint: String, run: impl FnOnce(Shared) + Send + 'static) -> Self {
        let shared = Shared::default();
        let theirs = shared.clone();
        Self { endpoint, shared, thread: Some(std::thread::spawn(|| run(theirs))), folder: None }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.shared.unplugged.set(true);
        let ended_well = self.thread.take().is_none_or(|thread| thread.join().is_ok());
        assert!(ended_well || std::thread::panicking(), "the device's script failed");
    }
}

/// What a device shares with its thread.
#[derive(Clone, Default)]
struct Shared {
    requests: Arc<Mutex<Vec<Vec<u8>>>>,
    unplugged: Switch,
}

impl Shared {
    /// False once the device is unplugged.
    fn awaits_input(&self, source: &impl AsFd) -> bool {
        while !self.unplugged.is_on() {
            if poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], 20_u8) == Ok(1) {
                return true;
            }
        }
        false
    }

    fn serve(&self, port: OwnedFd, speaks: Speaks, script: &mut impl Script) {
        let mut wire = Wire { file: port.into(), turn: 0, is_cut: false };
        let (mut received, mut buffer) = (Vec::new(), [0; 256]);
        while !wire.is_cut && self.awaits_input(&wire.file) {
            let Ok(count @ 1..) = wire.file.read(&mut buffer) else { return };
            received.extend(&buffer[..count]);
            while let Some(length) = speaks.request_length(&received) {
                let request: Vec<_> = received.drain(..length).collect();
                self.requests.lock().unwrap().push(request.clone());
                script(&request, &mut wire);
                wire.turn += 1;
            }
        }
    }
}

/// The memory of a Modbus unit.
pub struct Registers(pub [u16; 16]);

impl Registers {
    /// Register 1 holds 250, and register 2 holds 4000.
    pub fn usual() -> Self {
        Self::from_1(&[250, 4000])
    }

    pub fn from_1(values: &[u16]) -> Self {
        let mut registers = [0; 16];
        registers[1..=values.len()].copy_from_slice(values);
        Self(registers)
    }

    pub fn rtu(&mut self, request: &[u8]) -> Vec<u8> {
        rtu_frame(&self.answer(request))
    }

    pub fn tcp(&mut self, request: &[u8]) -> Vec<u8> {
        let body = self.answer(&request[6..]);
        [&request[..5], &[body.len() as u8], &body].concat()
    }

    fn answer(&mut self, request: &[u8]) -> Vec<u8> {
        let word = |at: usize| u16::from_be_bytes([request[at], request[at + 1]]);
        let (start, count) = (usize::from(word(2)), usize::from(word(4)));
        match request[1] {
            3 => {
                let data = self.0[start..][..count].iter().flat_map(|value| value.to_be_bytes());
                return [request[0], 3, 2 * count as u8].into_iter().chain(data).collect();
            }
            6 => self.0[start] = word(4),
            16 => (0..count).for_each(|index| self.0[start + index] = word(7 + 2 * index)),
            other => panic!("the script has no function {other}"),
        }
        request[..6].into()
    }
}

pub fn bytes(hex: &str) -> Vec<u8> {
    hex::decode(hex.replace(' ', "")).unwrap()
}
