//! Opens a bus's endpoint as a stream of bytes.

use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_serial::{DataBits, Parity, SerialPortType, StopBits};

use super::mqtt;
use super::serial::SerialPort;
use crate::site::bus::{Bus, Endpoint, Usb};
use crate::site::driver::FlowControl;

const CONNECT_PATIENCE: Duration = Duration::from_secs(2);

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub async fn open(bus: &Bus) -> Result<Box<dyn Stream>, String> {
    let opening = async {
        Ok(match &bus.endpoint {
            Endpoint::Serial(path) => serial(bus, bus.folder.join(path))?,
            Endpoint::Usb(usb) => serial(bus, find(usb, &ports())?)?,
            Endpoint::Tcp(host) | Endpoint::ModbusTcp(host) => {
                let stream = TcpStream::connect((host.name.as_str(), host.port)).await;
                Box::new(
                    stream
                        .and_then(|stream| stream.set_nodelay(true).map(|()| stream))
                        .map_err(|fault| format!("can't connect: {fault}"))?,
                )
            }
            Endpoint::Mqtt { broker, user, password_file, topics } => {
                let password = password_file.as_ref().map(|name| std::fs::read(bus.folder.join(name))).transpose();
                let password = crate::site::decode(
                    &password.map_err(|fault| format!("can't read `password_file`: {fault}"))?.unwrap_or_default(),
                );
                Box::new(
                    mqtt::connect(broker, user.as_deref().map(|user| (user, password.trim_end_matches('\n'))), topics)
                        .await?,
                )
            }
        })
    };
    tokio::time::timeout(CONNECT_PATIENCE, opening)
        .await
        .unwrap_or_else(|_| Err("can't connect: nothing answers".into()))
}

fn serial(bus: &Bus, path: PathBuf) -> Result<Box<dyn Stream>, String> {
    let is_pseudo_terminal = path.canonicalize().is_ok_and(|port| port.starts_with("/dev/pts"));
    let mut port = tokio_serial::new(path.to_string_lossy(), bus.baud)
        .stop_bits(StopBits::try_from(bus.format.stop_bits).unwrap_or(StopBits::One))
        .flow_control(match bus.flow_control {
            FlowControl::None => tokio_serial::FlowControl::None,
            FlowControl::RtsCts => tokio_serial::FlowControl::Hardware,
            FlowControl::XonXoff => tokio_serial::FlowControl::Software,
        });
    // A pseudo-terminal has no parity or modem lines, and stays busy after an exclusive opener is killed.
    if is_pseudo_terminal {
        port = port.exclusive(false);
    } else {
        port = port.data_bits(DataBits::try_from(bus.format.data_bits).unwrap_or(DataBits::Eight)).parity(
            match bus.format.parity {
                'E' => Parity::Even,
                'O' => Parity::Odd,
                _ => Parity::None,
            },
        );
        if let Some(dtr) = bus.dtr {
            port = port.dtr_on_open(dtr);
        }
    }
    Ok(Box::new(SerialPort::open(&port).map_err(|fault| format!("can't open the port: {fault}"))?))
}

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
