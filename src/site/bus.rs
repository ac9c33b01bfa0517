//! A bus as the rig file gives it: where it is reached, and its line settings.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::driver::{FlowControl, Format, Line};
use super::rig::Instrument;
use super::units::Time;
use super::{Error, Place};

/// Where the simulators put their ports, within the site.
pub const SIMULATED_PORTS: &str = "sim/ports/";

#[derive(Clone, Debug, Serialize)]
pub struct Bus {
    pub endpoint: Endpoint,
    pub baud: u32,
    pub format: Format,
    pub flow_control: FlowControl,
    /// The silence between a reply and the next request.
    pub gap: Duration,
    /// The adapter hands each request back, as some for RS-485 do.
    pub echo: bool,
    pub dtr: Option<bool>,
    /// The wait after opening.
    pub settle: Duration,
    /// Paths in `endpoint` are relative to this, so that moving a site changes nothing of what it is.
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Endpoint {
    Serial(PathBuf),
    Usb(Usb),
    /// Carries what a serial line would, Modbus RTU included.
    Tcp(Host),
    ModbusTcp(Host),
    Mqtt {
        broker: Host,
        user: Option<String>,
        password_file: Option<PathBuf>,
        topics: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Usb {
    pub vendor: u16,
    pub product: u16,
    pub serial: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Host {
    pub name: String,
    pub port: u16,
}

impl TryFrom<String> for Host {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts = text.trim().rsplit_once(':').filter(|(name, _)| !name.is_empty() && !name.contains(['/', ' ']));
        let host = parts.and_then(|(name, port)| {
            Some(Self { name: name.trim_matches(['[', ']']).into(), port: port.parse().ok()? })
        });
        host.ok_or_else(|| format!("\"{text}\" isn't an address; write HOST:PORT, such as \"192.168.1.20:502\""))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Serial(path) => path.display().fmt(f),
            Self::Usb(Usb { vendor, product, serial }) => {
                write!(f, "USB {vendor:04x}:{product:04x} {}", serial.as_deref().unwrap_or("(any)"))
            }
            Self::Tcp(host) | Self::ModbusTcp(host) | Self::Mqtt { broker: host, .. } => {
                write!(f, "{}:{}", host.name, host.port)
            }
        }
    }
}

impl Endpoint {
    pub fn is_simulated(&self) -> bool {
        matches!(self, Self::Serial(path) if path.parent() == Some(SIMULATED_PORTS.as_ref()))
    }

    pub fn is_mqtt(&self) -> bool {
        matches!(self, Self::Mqtt { .. })
    }

    pub fn is_serial(&self) -> bool {
        matches!(self, Self::Serial(_) | Self::Usb(_))
    }

    fn is_loopback(&self) -> bool {
        let (Self::Tcp(host) | Self::ModbusTcp(host) | Self::Mqtt { broker: host, .. }) = self else { return false };
        host.name == "localhost" || host.name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }
}

impl Bus {
    /// With an instrument's factory settings.
    pub fn plain(endpoint: Endpoint, line: &Line) -> Self {
        let Line { baud, format, flow_control, settle: Time(settle), .. } = *line;
        Self {
            endpoint,
            baud,
            format,
            flow_control,
            gap: Duration::ZERO,
            echo: false,
            dtr: None,
            settle,
            folder: PathBuf::new(),
        }
    }

    /// How long this many bytes take on the line. A network's share is left to the time-out.
    pub fn transit(&self, bytes: usize) -> Duration {
        let bits = 1 + self.format.data_bits + u8::from(self.format.parity != 'N') + self.format.stop_bits;
        let seconds = bytes as f64 * f64::from(bits) / f64::from(self.baud);
        if self.endpoint.is_serial() { Duration::from_secs_f64(seconds) } else { Duration::ZERO }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenBus {
    port: Option<PathBuf>,
    usb: Option<Usb>,
    tcp: Option<Host>,
    modbus_tcp: Option<Host>,
    mqtt: Option<Host>,
    user: Option<String>,
    password_file: Option<PathBuf>,
    baud: Option<u32>,
    format: Option<Format>,
    flow_control: Option<FlowControl>,
    #[serde(default)]
    gap: Time,
    #[serde(default)]
    echo: bool,
    dtr: Option<bool>,
    settle: Option<Time>,
}

impl WrittenBus {
    pub(super) fn resolve(
        &self,
        units: &[&Instrument],
        folder: &Path,
        is_simulation: bool,
        place: &Place,
    ) -> Result<Bus, Error> {
        let first = &units.first().ok_or_else(|| place.error("no instrument is on this bus; remove it"))?.driver.line;
        let endpoint = self.endpoint(units, place)?;
        // A simulated site needs no proof test, so it must not be able to reach real hardware.
        let remedy = match (is_simulation, endpoint.is_simulated()) {
            (true, false) if !endpoint.is_loopback() => Some(format!(
                "a simulated site's buses are in {SIMULATED_PORTS} or on loopback; for real ones, remove [simulation]"
            )),
            (false, true) => Some("this is a simulator's port; name the real one, such as /dev/serial/by-id/…".into()),
            _ => None,
        };
        remedy.map_or(Ok(()), |remedy| Err(place.key("port").error(remedy)))?;
        for Instrument { name, driver, .. } in units.iter().copied() {
            let suits = endpoint.is_mqtt() == driver.mqtt.is_some()
                && (driver.modbus.is_some() || !matches!(endpoint, Endpoint::ModbusTcp(_)));
            place.require(suits, format_args!("the driver of `{name}` doesn't speak this bus's protocol; an MQTT driver needs `mqtt`, and only Modbus goes on `modbus_tcp`"))?;
            let agrees = (self.baud.is_some() || driver.line.baud == first.baud)
                && (self.format.is_some() || driver.line.format == first.format);
            place.require(
                agrees || !endpoint.is_serial(),
                "the drivers on this bus have different line settings; give its `baud` and `format`",
            )?;
        }
        place.key("baud").require(self.baud.is_none_or(|baud| baud >= 50), "baud must be at least 50")?;
        place.key("gap").require(self.gap <= Time::seconds(10), "a gap may be 10 s at most")?;
        let settle = self.settle.or(units.iter().map(|unit| unit.driver.line.settle).max()).unwrap_or_default();
        place.key("settle").require(settle <= Time::seconds(30), "the wait after opening may be 30 s at most")?;

        let line = Line {
            baud: self.baud.unwrap_or(first.baud),
            format: self.format.unwrap_or(first.format),
            flow_control: self.flow_control.unwrap_or(first.flow_control),
            settle,
            ..first.clone()
        };
        let mut bus = Bus {
            gap: self.gap.0,
            echo: self.echo,
            dtr: self.dtr,
            folder: folder.into(),
            ..Bus::plain(endpoint, &line)
        };
        if bus.endpoint.is_serial() && units.iter().any(|unit| unit.driver.modbus.is_some()) {
            // Modbus frames are 3.5 characters apart, and at least 1.75 ms.
            bus.gap = bus.gap.max(bus.transit(7) / 2).max(Duration::from_micros(1750));
        }
        Ok(bus)
    }

    fn endpoint(&self, units: &[&Instrument], place: &Place) -> Result<Endpoint, Error> {
        let mut topics = Vec::new();
        for unit in units {
            for topic in unit.driver.mqtt.iter().flat_map(|mqtt| &mqtt.subscribe) {
                topics.push(String::from_utf8_lossy(&place.check(topic.render(&unit.address.0, None))?).into());
            }
        }
        let has_login = self.user.is_some() || self.password_file.is_some();
        place.require(
            !has_login || self.mqtt.is_some() && self.user.is_some(),
            "only an `mqtt` bus has a `user`, and a `password_file` needs one",
        )?;
        let mqtt = |broker| Endpoint::Mqtt {
            broker,
            user: self.user.clone(),
            password_file: self.password_file.clone(),
            topics,
        };
        let given = [
            self.port.clone().map(Endpoint::Serial),
            self.usb.clone().map(Endpoint::Usb),
            self.tcp.clone().map(Endpoint::Tcp),
            self.modbus_tcp.clone().map(Endpoint::ModbusTcp),
            self.mqtt.clone().map(mqtt),
        ];
        let [endpoint] = <[_; 1]>::try_from(given.into_iter().flatten().collect::<Vec<_>>())
            .map_err(|_| place.error("give exactly one of `port`, `usb`, `tcp`, `modbus_tcp` and `mqtt`"))?;
        Ok(endpoint)
    }
}
