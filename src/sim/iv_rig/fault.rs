//! The names of the current-voltage bench's faults. `docs/simulators.md` says what each one does.

use crate::sim::faults::{Faults, Severity};

pub const SAMPLE_SHORTED: &str = "sample_shorted";
pub const SAMPLE_OPEN: &str = "sample_open";
pub const LID_OPEN: &str = "lid_open";
pub const SUPPLY_OUTPUT_STUCK: &str = "supply_output_stuck";
pub const METER_OVERLOAD: &str = "meter_overload";
pub const ESTOP_PRESSED: &str = "estop_pressed";

pub fn declare(faults: &mut Faults) {
    for name in [SAMPLE_SHORTED, SAMPLE_OPEN, LID_OPEN, SUPPLY_OUTPUT_STUCK, METER_OVERLOAD, ESTOP_PRESSED] {
        faults.declare(name, Severity::OnOrOff);
    }
}
