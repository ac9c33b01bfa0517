//! What a simulated rig supplies: its cables, the devices on them, its faults and its physics.
//!
//! Lines, timing, cable faults, forced readings, the log and the control socket come for free.

use super::device::Device;
use super::faults::Faults;
use super::line::Cable;
use super::panel::Panel;

pub trait Rig: Send {
    fn cables(&self) -> &'static [Cable];

    /// Each device, with the name of the cable that it is on.
    fn devices(&mut self) -> Vec<(&'static str, &mut dyn Device)>;

    fn declare_faults(&self, faults: &mut Faults);

    /// Carries the devices' outputs through the physics to their inputs. A step of zero process
    /// seconds passes on only what acts at once, such as a contact closing.
    fn step(&mut self, step_s: f64, faults: &mut Faults, panel: &mut Panel);

    /// Quantities as they really are, whatever the instruments believe.
    fn truth(&self) -> Vec<(&'static str, f64)>;
}
