//! Opens a bus's endpoint as a stream of bytes.

use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_serial::{DataBits, Parity, StopBits};

use super::mqtt;
use super::ports::{find, ports};
use super::serial::SerialPort;
use crate::site::bus::{Bus, Endpoint};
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
