//! Refuses a plan that would wear out a value which its instrument keeps in EEPROM.

use std::collections::{BTreeMap, VecDeque};

use super::blame;
use crate::procedure::{OpKind, Program};
use crate::site::Site;

const DAY_S: f64 = 86_400.0;

#[derive(Default)]
struct Wear {
    value: Option<f64>,
    /// When it changed, over the last day.
    changes_s: VecDeque<f64>,
}

/// Counts every change that may happen, and only time that is sure to pass: holds that are neither skipped nor overlap.
pub fn check(site: &Site, program: &Program) -> Result<(), String> {
    let mut outputs = BTreeMap::<&str, Wear>::new();
    let (mut now_s, mut sure_from) = (0.0, 0);
    for (index, op) in program.ops.iter().enumerate() {
        match &op.kind {
            OpKind::Skip { to: end, .. } | OpKind::Fork { join: end, .. } => sure_from = sure_from.max(*end),
            OpKind::Hold { duration_s } if index >= sure_from => now_s += duration_s,
            OpKind::Set { channel, value } => {
                let spec = &site.rig.channels[channel].spec;
                let Some(allowed) = spec.writes_per_day else { continue };
                let (wear, value) = (outputs.entry(channel).or_default(), Some(spec.round(*value)));
                if std::mem::replace(&mut wear.value, value) != value {
                    wear.changes_s.push_back(now_s);
                }
                while wear.changes_s.pop_front_if(|at_s| now_s - *at_s >= DAY_S).is_some() {}
                if wear.changes_s.len() > allowed as usize {
                    let fault =
                        format!("{channel} would change more than the {allowed} times a day that its memory allows");
                    return Err(blame(program, op, fault));
                }
            }
            _ => {}
        }
    }
    Ok(())
}
