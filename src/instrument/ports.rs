//! Lists this box's serial ports, and finds a USB adapter among them.

use std::path::PathBuf;

use tokio_serial::SerialPortType;

use crate::site::bus::Usb;

/// A serial port of this box.
#[derive(Debug, serde::Serialize)]
pub struct Port {
    pub path: PathBuf,
    /// A name that survives replugging.
    pub stable_path: Option<PathBuf>,
    pub usb: Option<Usb>,
    pub description: String,
}

/// Lists them without opening any.
pub fn ports() -> Vec<Port> {
    let stable: Vec<_> =
        std::fs::read_dir("/dev/serial/by-id").into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    // Without that folder, as in some containers, the library would panic.
    let found =
        std::path::Path::new("/sys/class/tty").is_dir().then(tokio_serial::available_ports).and_then(Result::ok);
    let port = |found: tokio_serial::SerialPortInfo| {
        let path = PathBuf::from(found.port_name);
        let stable_path = stable.iter().find(|link| link.canonicalize().is_ok_and(|target| target == path)).cloned();
        match found.port_type {
            SerialPortType::UsbPort(usb) => {
                let description = [usb.manufacturer, usb.product].into_iter().flatten().collect::<Vec<_>>().join(" ");
                Port {
                    path,
                    stable_path,
                    usb: Some(Usb { vendor: usb.vid, product: usb.pid, serial: usb.serial_number }),
                    description,
                }
            }
            _ => Port { path, stable_path, usb: None, description: String::new() },
        }
    };
    found.into_iter().flatten().map(port).collect()
}

pub fn find(wanted: &Usb, ports: &[Port]) -> Result<PathBuf, String> {
    let matches = |usb: &Usb| {
        (usb.vendor, usb.product) == (wanted.vendor, wanted.product)
            && (wanted.serial.is_none() || usb.serial == wanted.serial)
    };
    match ports.iter().filter(|port| port.usb.as_ref().is_some_and(matches)).collect::<Vec<_>>()[..] {
        [port] => Ok(port.path.clone()),
        [] => Err("no such USB adapter is plugged in".into()),
        _ => Err("several USB ports match, so give its `serial`, or name a `port` instead".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_usb_adapter_is_found_only_if_it_is_the_only_match() {
        let usb = |serial: Option<&str>| Usb { vendor: 0x0403, product: 0x6001, serial: serial.map(Into::into) };
        let port = |path: &str, serial| Port {
            path: path.into(),
            stable_path: None,
            usb: Some(usb(Some(serial))),
            description: String::new(),
        };
        let ports = [port("/dev/ttyUSB0", "A1"), port("/dev/ttyUSB1", "B2")];
        assert_eq!(find(&usb(Some("B2")), &ports), Ok("/dev/ttyUSB1".into()));
        assert_eq!(find(&usb(None), &ports[..1]), Ok("/dev/ttyUSB0".into()));
        assert!(find(&usb(None), &ports).unwrap_err().contains("several"));
        assert!(find(&usb(Some("C3")), &ports).unwrap_err().contains("no such"));
    }
}
