//! The hazard catalogue: each category's risk, and the protection that it needs.

use serde::Deserialize;

use crate::hcp::Risk;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Category {
    pub description: String,
    pub risk: Risk,
    /// Needs a cut-off on an instrument that has none of the hazard's other outputs. R5 always does.
    #[serde(default)]
    pub cutoff: bool,
    #[serde(default)]
    pub needs: Vec<Need>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Need {
    pub protection: Protection,
    /// What its sensor must sense.
    pub senses: Option<String>,
    /// The sensor must not be on the instrument that controls the hazard.
    #[serde(default)]
    pub independent: bool,
    pub because: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protection {
    UpperLimit,
    LowerLimit,
    Rate,
    Disagreement,
    NoEffect,
    RunTime,
    Total,
    Permissive,
    /// A permissive that must have held for a time.
    Purge,
}

impl std::fmt::Display for Protection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::UpperLimit => "an interlock with an upper limit and no `while`",
            Self::LowerLimit => "an interlock with a lower limit and no `while`",
            Self::Rate => "a rate interlock",
            Self::Disagreement => "a disagreement interlock",
            Self::NoEffect => "a no_effect interlock",
            Self::RunTime => "a run_time interlock",
            Self::Total => "a total interlock",
            Self::Permissive => "a permissive",
            Self::Purge => "a permissive with `held_for`",
        })
    }
}
