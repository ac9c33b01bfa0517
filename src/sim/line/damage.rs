//! The faults that any cable can have, and what they do to a frame.

use fastrand::Rng;

use super::{Cable, Framing};
use crate::sim::faults::{Faults, Severity};

const UNPLUG: &str = "unplug";
const DROP_REPLIES: &str = "drop_replies";
const LOSE_FRAMES: &str = "lose_frames";

pub fn declare(cable: &Cable, faults: &mut Faults) {
    faults.declare(name(UNPLUG, cable), Severity::OnOrOff);
    faults.declare(name(DROP_REPLIES, cable), Severity::Level { default: 1.0, max: 1.0 });
    faults.declare(name(LOSE_FRAMES, cable), Severity::Level { default: 0.05, max: 1.0 });
}

pub fn is_unplugged(cable: &Cable, faults: &Faults) -> bool {
    faults.is_on(&name(UNPLUG, cable))
}

/// The request as the devices hear it, if they do.
pub fn to_request(bytes: Vec<u8>, cable: &Cable, faults: &Faults, luck: &mut Rng) -> Option<Vec<u8>> {
    carry(bytes, cable, faults, luck)
}

/// The reply as the host hears it, if it does.
pub fn to_reply(bytes: Vec<u8>, cable: &Cable, faults: &Faults, luck: &mut Rng) -> Option<Vec<u8>> {
    if strikes(DROP_REPLIES, cable, faults, luck) { None } else { carry(bytes, cable, faults, luck) }
}

fn carry(mut bytes: Vec<u8>, cable: &Cable, faults: &Faults, luck: &mut Rng) -> Option<Vec<u8>> {
    if is_unplugged(cable, faults) {
        return None;
    }
    if strikes(LOSE_FRAMES, cable, faults, luck) {
        if luck.bool() {
            return None;
        }
        let byte = luck.choice(&mut bytes)?;
        match cable.framing {
            Framing::ModbusRtu => *byte ^= luck.u8(1..),
            // With no checksum, one digit turned into another is beyond any driver to notice.
            Framing::Text(_) => *byte |= 0x80,
        }
    }
    Some(bytes)
}

fn strikes(fault: &str, cable: &Cable, faults: &Faults, luck: &mut Rng) -> bool {
    let probability = faults.level(&name(fault, cable));
    probability > 0.0 && luck.f64() < probability
}

fn name(fault: &str, cable: &Cable) -> String {
    format!("{fault}.{}", cable.name)
}
