//! Serial ports: that each is there, that the daemon may open it, and that no other service will. None is opened here.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sys::stat::{major, minor};
use nix::unistd::AccessFlags;

use super::account::group_name;
use super::{Finding, Patient, quoted};
use crate::instrument;
use crate::site::bus::{Bus, Endpoint};

const BRLTTY_RULES: [&str; 2] = ["/usr/lib/udev/rules.d/85-brltty.rules", "/lib/udev/rules.d/85-brltty.rules"];

/// `None` for a bus on the network, which asking its instruments will test.
fn path_of(bus: &Bus) -> Option<Result<PathBuf, String>> {
    match &bus.endpoint {
        Endpoint::Serial(path) => Some(Ok(bus.folder.join(path))),
        Endpoint::Usb(usb) => Some(instrument::find_port(usb, &instrument::ports())),
        Endpoint::Tcp(_) | Endpoint::ModbusTcp(_) | Endpoint::Mqtt { .. } => None,
    }
}

pub fn check(patient: &Patient) -> Vec<Finding> {
    let buses = patient.site.rig.buses.iter();
    buses.filter_map(|(name, bus)| Some(check_one(patient, name, bus, path_of(bus)?))).collect()
}

fn check_one(patient: &Patient, name: &str, bus: &Bus, path: Result<PathBuf, String>) -> Finding {
    let (user, endpoint) = (&patient.account.name, &bus.endpoint);
    let found = path.and_then(|path| Ok((fs::metadata(&path).map_err(|fault| fault.to_string())?, path)));
    let (port, path) = match found {
        Ok(found) => found,
        Err(_) if endpoint.is_simulated() => {
            return Finding::failure(name, "its simulator isn't running", patient.command("sim"));
        }
        Err(cause) => {
            let message = format!("{endpoint}: {cause}; plug it in, or correct the rig file to one of those listed");
            return Finding::failure(name, message, "labharness ports");
        }
    };
    let device = path.canonicalize().unwrap_or_else(|_| path.clone());
    if !port.file_type().is_char_device() {
        Finding::failure(name, format!("{endpoint} isn't a serial port; name one of those listed"), "labharness ports")
    } else if !patient.account.may(&path, AccessFlags::R_OK | AccessFlags::W_OK) {
        let remedy = match port.mode() & 0o060 {
            // Root's group would give far more than a port.
            0o060 if port.gid() != 0 && !endpoint.is_simulated() => {
                format!("sudo usermod -aG {} {}", quoted(group_name(port.gid().into())), quoted(user))
            }
            _ => format!("sudo chown {0} {1} && sudo chmod u+rw {1}", quoted(user), quoted(&device)),
        };
        Finding::failure(
            name,
            format!("{user} may not open {endpoint}; restart the daemon once that is mended"),
            remedy,
        )
    } else if ["/dev/ttyUSB", "/dev/ttyACM"].iter().any(|start| path.to_string_lossy().starts_with(start)) {
        let message =
            format!("{endpoint} may be another adapter after a reboot; name it by its /dev/serial/by-id path");
        Finding::warning(name, message, "labharness ports")
    } else {
        Finding::ok(name, format!("{user} may open {endpoint}"))
    }
}

pub fn check_grabbers(patient: &Patient) -> Vec<Finding> {
    let real = patient.site.rig.buses.values().filter(|bus| !bus.endpoint.is_simulated());
    let ports: Vec<_> = real.filter_map(path_of).collect();
    if ports.is_empty() {
        return vec![Finding::ok("ModemManager, brltty", "the site has no real serial port for them to take")];
    }
    let modem_manager = match is_running("ModemManager") {
        false => Finding::ok("ModemManager", "it isn't running"),
        true if ports.iter().all(|port| port.as_deref().is_ok_and(is_marked_to_ignore)) => {
            Finding::ok("ModemManager", "it runs, but udev tells it to leave the site's ports alone")
        }
        true => Finding::warning(
            "ModemManager",
            "it sends AT commands to each new serial port, which an instrument may take for orders",
            "sudo systemctl mask --now ModemManager",
        ),
    };
    // udev starts it when an adapter is plugged in, so it needn't be running to do harm.
    let is_masked = fs::metadata("/etc/udev/rules.d/85-brltty.rules").is_ok_and(|rules| rules.len() == 0);
    let brltty = match is_running("brltty") || !is_masked && BRLTTY_RULES.iter().any(|it| Path::new(it).exists()) {
        false => Finding::ok("brltty", "it isn't running, and udev won't start it"),
        true => Finding::warning(
            "brltty",
            "it takes common USB adapters for braille displays, and their ports vanish; remove it unless someone needs it",
            "sudo apt-get remove brltty",
        ),
    };
    vec![modem_manager, brltty]
}

fn is_running(program: &str) -> bool {
    let mut processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes.any(|process| fs::read_to_string(process.path().join("comm")).is_ok_and(|name| name.trim() == program))
}

fn is_marked_to_ignore(port: &Path) -> bool {
    let device = fs::metadata(port).map_or(0, |port| port.rdev());
    let properties = fs::read_to_string(format!("/run/udev/data/c{}:{}", major(device), minor(device)));
    let is_mark = |line| ["E:ID_MM_DEVICE_IGNORE=1", "E:ID_MM_PORT_IGNORE=1"].contains(&line);
    properties.as_deref().is_ok_and(|text| text.lines().any(is_mark))
}
