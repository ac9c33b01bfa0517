//! The names of the wet bench's faults. `docs/simulators.md` says what each one does.

use crate::sim::faults::{Faults, Severity};

pub const PLATE_RELAY_SHORTED: &str = "plate_relay_shorted";
pub const PLATE_START_CLEARS_SETPOINT: &str = "plate_start_clears_setpoint";
pub const SPILL: &str = "spill";
pub const PUMP_STALL: &str = "pump_stall";
pub const PUMP_RUNS_ON: &str = "pump_runs_on";
pub const PUMP_POWER_BLIP: &str = "pump_power_blip";
pub const BATH_LOW_LEVEL: &str = "bath_low_level";
pub const ESTOP_PRESSED: &str = "estop_pressed";

pub fn declare(faults: &mut Faults) {
    for name in [
        PLATE_RELAY_SHORTED,
        PLATE_START_CLEARS_SETPOINT,
        SPILL,
        PUMP_STALL,
        PUMP_RUNS_ON,
        PUMP_POWER_BLIP,
        BATH_LOW_LEVEL,
        ESTOP_PRESSED,
    ] {
        faults.declare(name, Severity::OnOrOff);
    }
}
