//! How an instrument talks: its line settings, and the framing of its protocol.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bytes, Reply, Request, Step};
use crate::site::units::Time;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Line {
    pub baud: u32,
    pub format: Format,
    pub flow_control: FlowControl,
    /// The wait for a reply to begin, and for each further byte.
    pub timeout: Time,
    /// How long the instrument thinks before it replies. Only used to compute response times.
    pub latency: Time,
    /// The rest that it needs after each exchange.
    pub pause: Time,
    /// How long it is deaf after its port is opened, for one that restarts then.
    pub settle: Time,
}

impl Default for Line {
    fn default() -> Self {
        let (format, zero) = (Format { data_bits: 8, parity: 'N', stop_bits: 1 }, Time::default());
        Self {
            baud: 9600,
            format,
            flow_control: FlowControl::None,
            timeout: Time::millis(500),
            latency: zero,
            pause: zero,
            settle: zero,
        }
    }
}

/// Data bits, parity and stop bits, written `8N1`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Format {
    pub data_bits: u8,
    pub parity: char,
    pub stop_bits: u8,
}

impl std::str::FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match *text.replace('-', "").to_ascii_uppercase().as_bytes() {
            [data @ b'5'..=b'8', parity @ (b'N' | b'E' | b'O'), stop @ b'1'..=b'2'] => {
                Ok(Self { data_bits: data - b'0', parity: parity.into(), stop_bits: stop - b'0' })
            }
            _ => Err(format!("\"{text}\" isn't a line format; write data bits, parity and stop bits, such as \"8N1\"")),
        }
    }
}

impl std::fmt::Display for Format {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{}", self.data_bits, self.parity, self.stop_bits)
    }
}

text_form!(Format);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FlowControl {
    None,
    RtsCts,
    XonXoff,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Modbus {
    /// Neighbouring registers are read together, up to this many.
    pub max_block: u16,
}

/// Messages read and write as lines of `TOPIC PAYLOAD`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mqtt {
    /// The topics on which the device answers.
    pub subscribe: Vec<Request>,
}

/// A frame is: start, length byte, data, checksum, end.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Text {
    pub send_start: Bytes,
    pub send_end: Bytes,
    /// Whatever comes before it is dropped.
    pub reply_start: Bytes,
    pub reply_end: Bytes,
    /// A byte after the start holds the data's length plus this.
    pub length_byte: Option<u8>,
    /// Over the data.
    pub checksum: Option<Checksum>,
    /// The checksum travels as hexadecimal digits.
    pub checksum_in_hex: bool,
    /// Bytes to drop from a reply's data, such as XON and XOFF.
    pub discard: Bytes,
    /// Replies with which the instrument refuses a request.
    pub refusals: Vec<Refusal>,
    /// Lines that the instrument sends unasked.
    pub ignore: Vec<Reply>,
    /// Lines that show it to have restarted, so that its setpoints are lost.
    pub restarts: Vec<Reply>,
    /// Replies that report, only once and to whichever request comes next, that it has stopped what it was doing.
    pub alarms: Vec<Alarm>,
    /// Read after each ordinary write, until it is empty.
    pub errors: Option<ErrorQueue>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Checksum {
    /// High byte first.
    Crc16Xmodem,
    /// Low byte first.
    Crc16Modbus,
    Sum8,
    Xor8,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Refusal {
    pub reply: Reply,
    pub means: String,
    /// Noise in a request gets this reply too, so it counts as a lost frame.
    #[serde(default)]
    pub may_be_noise: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Alarm {
    pub reply: Reply,
    pub means: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ErrorQueue {
    pub send: Request,
    /// The replies that mean "no error".
    pub empty: Vec<Reply>,
    /// The shape of every reply, those included.
    pub entry: Reply,
}

impl ErrorQueue {
    pub fn step(&self) -> Step {
        Step {
            send: self.send.clone(),
            end: None,
            reply: Some(self.entry.clone()),
            tolerate: None,
            pause: None,
            timeout: None,
        }
    }
}
