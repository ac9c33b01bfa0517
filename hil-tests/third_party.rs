//! The real binary against software that we didn't write, all of it on loopback. `scripts/test` installs it.

mod lewis;
mod mcp;
mod mcp_client;
mod modbus;
mod mqtt;

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};

use crate::lab::{Site, until};

/// A process that ends with its test.
pub struct Program(pub Child);

impl Program {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|fault| panic!("{command:?}: {fault}; scripts/test installs it")))
    }

    /// Returns once it listens on all of `ports`.
    #[track_caller]
    pub fn serve(command: &mut Command, ports: &[u16]) -> Self {
        let mut program = Self::start(command);
        until("a server to listen", || {
            assert_eq!(program.0.try_wait().unwrap(), None, "{command:?} ended");
            ports.iter().all(|port| TcpStream::connect(("127.0.0.1", *port)).is_ok()).then_some(())
        });
        program
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A program from the pinned Python packages.
pub fn venv(program: &str) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/venv"));
    command.arg(program);
    command
}

pub fn free_ports<const N: usize>() -> [u16; N] {
    [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|listener| listener.local_addr().unwrap().port())
}

/// A real site with one instrument, `device`, at address 1. `profile` goes on from the header `[outputs]`.
fn site_with(driver: &str, bus: &str, profile: &str) -> Site {
    let site = Site::of("blank", &[]);
    let rig = format!(
        "buses.line = {{ {bus} }}
         instruments.device = {{ driver = 'device.toml', bus = 'line', address = 1, poll = '100 ms' }}"
    );
    let profile = format!("stale_after = '30 s'\n[outputs]\n{profile}");
    for (name, text) in [("device.toml", driver), ("rig.toml", &rig), ("safety-profiles/blank.toml", &profile)] {
        fs::write(site.path(name), text).unwrap();
    }
    site
}

/// A profile's line for an output that stays as it was set: a switch, or a number from `min` to `max`.
fn kept_output(channel: &str, limits: Option<[&str; 2]>) -> String {
    let limits = limits.map(|[min, max]| format!(", min = '{min}', max = '{max}'")).unwrap_or_default();
    format!("'device.{channel}' = {{ risk = 'R2', keeps = true{limits} }}\n")
}

#[track_caller]
fn read(site: &Site, channel: &str) -> f64 {
    let reading = site.json(&["read", &format!("device.{channel}")]);
    reading["value"].as_f64().unwrap_or_else(|| panic!("{reading}"))
}

#[track_caller]
fn write(site: &Site, channel: &str, value: &str) {
    site.ok(&["write", &format!("device.{channel}"), value, "--for", "0 s"]);
}
