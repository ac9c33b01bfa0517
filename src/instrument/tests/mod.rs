//! The ways in which links fail in the field, each played by a scripted device against a real bus thread.
//!
//! No fault may yield a wrong value that is reported as good, and the link must heal.

mod bench;
mod device;
mod line;
mod meaning;
mod out_of_step;
mod port;
mod writes;
