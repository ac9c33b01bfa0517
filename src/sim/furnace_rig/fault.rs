//! The names of the furnace rig's faults. `docs/simulators.md` says what each one does.

use crate::sim::faults::{Faults, Severity};

pub const THERMOCOUPLE_OPEN: &str = "thermocouple_open";
pub const THERMOCOUPLE_SLIPPED: &str = "thermocouple_slipped";
pub const THERMOCOUPLE_FROZEN: &str = "thermocouple_frozen";
pub const TUBE_THERMOCOUPLE_SLIPPED: &str = "tube_thermocouple_slipped";
pub const HEATER_RELAY_SHORTED: &str = "heater_relay_shorted";
pub const CONTACTOR_WELDED: &str = "contactor_welded";
pub const HEATER_OPEN: &str = "heater_open";
pub const GAS_LEAK: &str = "gas_leak";
pub const DETECTOR_LOOP_BROKEN: &str = "detector_loop_broken";
pub const ARGON_EMPTY: &str = "argon_empty";
pub const EXHAUST_STOPPED: &str = "exhaust_stopped";
pub const HYDROGEN_VALVE_STUCK: &str = "hydrogen_valve_stuck";
pub const HYDROGEN_SETPOINT_IGNORED: &str = "hydrogen_setpoint_ignored";
pub const OVERPRESSURE: &str = "overpressure";
pub const ESTOP_PRESSED: &str = "estop_pressed";
pub const RELAYS_POWER_BLIP: &str = "relays_power_blip";

pub fn declare(faults: &mut Faults) {
    faults.declare(GAS_LEAK, Severity::Level { default: 50.0, max: 100.0 });
    for name in [
        THERMOCOUPLE_OPEN,
        THERMOCOUPLE_SLIPPED,
        THERMOCOUPLE_FROZEN,
        TUBE_THERMOCOUPLE_SLIPPED,
        HEATER_RELAY_SHORTED,
        CONTACTOR_WELDED,
        HEATER_OPEN,
        DETECTOR_LOOP_BROKEN,
        ARGON_EMPTY,
        EXHAUST_STOPPED,
        HYDROGEN_VALVE_STUCK,
        HYDROGEN_SETPOINT_IGNORED,
        OVERPRESSURE,
        ESTOP_PRESSED,
        RELAYS_POWER_BLIP,
    ] {
        faults.declare(name, Severity::OnOrOff);
    }
}
