//! Runs delegated lab experiments on real instruments, under hard interlocks.
//!
//! The `labharness` command is the product's interface, and [`caller`] is the library for programs that send it tasks.
//! `docs/architecture.md` maps the modules.

/// Stores a type as its text, for `#[serde(try_from = "String", into = "String")]`.
macro_rules! text_form {
    ($type:ty) => {
        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> String {
                value.to_string()
            }
        }
    };
}

mod agent;
mod analysis;
mod broker;
pub mod caller;
mod cli;
mod console;
mod daemon;
mod deference;
mod doctor;
mod files;
#[cfg(fuzzing)]
pub mod fuzzing;
mod gate;
mod guard;
mod hcp;
mod hil;
mod instrument;
mod mcp;
mod model;
#[cfg(test)]
mod mutation;
mod owner;
mod procedure;
mod record;
mod rules;
mod session;
mod sim;
mod site;
mod socket;
mod store;
mod telemetry;
mod tools;

pub use cli::main;
