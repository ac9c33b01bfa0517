//! The decision table. The first row that fits a session decides, and `docs/recovery.md` prints the same rows.

/// Where the session was.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Found {
    Planning,
    /// In the queue, or waiting for approval.
    Pending,
    Working,
    Paused,
    /// Shutting its outputs down, after an abort, a failure or its last step.
    Ending,
    /// Only a rejection, a release of its data or its unloading is left.
    Over,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// The whole task only reads, here and on any other box.
    Read,
    Repeatable,
    /// A write that can't be repeated was under way.
    Once,
}

/// What the task's instruments say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Device {
    NotYet,
    Silent,
    /// They answer, and have counted all of any write that was in doubt.
    Sound,
    Short,
    Unsure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    Tolerated,
    Longer,
    /// The box has rebooted, and a time server may still show the outage to be a tolerated one.
    Awaited,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Risk {
    UpToR4,
    R5,
}

/// What may stand in a session's way, in order of precedence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bar {
    None,
    Crashes,
    Latch,
    Overdue,
    CallersWish,
    SiteChanged,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// Nothing moves, and the table is consulted again.
    Wait,
    Reject,
    CarryOn,
    NeedApproval,
    LapseApproval,
    ShutDown,
    ShutDownBare,
    Fail,
    NeedPerson,
    StayPaused,
    Resume,
}

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub found: Found,
    pub bar: Bar,
    pub step: Step,
    pub device: Device,
    pub outage: Outage,
    pub risk: Risk,
}

/// An empty list fits anything.
type Row =
    (&'static [Found], &'static [Bar], &'static [Step], &'static [Device], &'static [Outage], &'static [Risk], Verdict);

#[rustfmt::skip]
const TABLE: &[Row] = {
    use {Bar::*, Device::*, Found::*, Outage::*, Risk::*, Step::*, Verdict::*};
    const UNSTARTED: &[Found] = &[Planning, Pending];
    const STARTED: &[Found] = &[Working, Paused];
    const BARRED: &[Bar] = &[Crashes, Latch, Overdue, CallersWish, SiteChanged];
    const WRITES: &[Step] = &[Repeatable, Once];
    &[
        // found     bar         step     device            outage              risk
        (UNSTARTED,  &[Crashes], &[],     &[],              &[],                &[],   Reject),
        (UNSTARTED,  &[],        WRITES,  &[],              &[Awaited],         &[],   Wait),
        (UNSTARTED,  &[],        WRITES,  &[],              &[Unknown],         &[],   NeedApproval),
        (UNSTARTED,  &[],        WRITES,  &[],              &[Longer],          &[],   LapseApproval),
        (UNSTARTED,  &[],        &[],     &[],              &[],                &[],   CarryOn),
        (STARTED,    BARRED,     &[],     &[],              &[],                &[],   Fail),
        (STARTED,    &[],        &[],     &[NotYet],        &[],                &[],   Wait),
        (STARTED,    &[],        &[Once], &[Short],         &[],                &[],   NeedPerson),
        (STARTED,    &[],        &[Once], &[Unsure, Silent], &[],               &[],   NeedPerson),
        (&[Paused],  &[],        &[],     &[],              &[],                &[],   StayPaused),
        (&[Working], &[],        &[Read], &[],              &[],                &[],   Resume),
        (&[Working], &[],        &[],     &[],              &[],                &[R5], NeedPerson),
        (&[Working], &[],        &[],     &[Silent],        &[],                &[],   NeedPerson),
        (&[Working], &[],        &[],     &[],              &[Awaited],         &[],   Wait),
        (&[Working], &[],        &[],     &[],              &[Longer, Unknown], &[],   NeedPerson),
        (&[Working], &[],        WRITES,  &[Sound],         &[Tolerated],       &[UpToR4], Resume),
        (&[Ending],  &[Crashes], &[],     &[],              &[],                &[],   ShutDownBare),
        (&[Ending],  &[],        &[],     &[],              &[],                &[],   ShutDown),
        (&[Over],    &[],        &[],     &[],              &[],                &[],   CarryOn),
    ]
};

impl Facts {
    pub fn verdict(self) -> Verdict {
        self.row().map_or(Verdict::NeedPerson, |row| TABLE[row].6)
    }

    fn row(self) -> Option<usize> {
        fn fits<T: PartialEq>(wanted: &[T], fact: T) -> bool {
            wanted.is_empty() || wanted.contains(&fact)
        }
        TABLE.iter().position(|(found, bar, step, device, outage, risk, _)| {
            fits(found, self.found)
                && fits(bar, self.bar)
                && fits(step, self.step)
                && fits(device, self.device)
                && fits(outage, self.outage)
                && fits(risk, self.risk)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fmt::Debug;

    use super::*;

    /// `SiteChanged` is "site changed".
    fn cell<T: Debug>(values: &[T]) -> String {
        let words = |value: &T| {
            let name = format!("{value:?}");
            let spaced = name.chars().flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain([c]));
            spaced.collect::<String>().trim().to_lowercase().replace("r4", "R4").replace("r5", "R5")
        };
        values.iter().map(words).collect::<Vec<_>>().join(", ").replace("callers", "caller's")
    }

    #[test]
    fn the_manual_has_the_same_table() {
        let row = |((found, bar, step, device, outage, risk, then), number): (&Row, u32)| {
            let cells = [cell(found), cell(bar), cell(step), cell(device), cell(outage), cell(risk), cell(&[then])];
            format!("| {number} | {} |\n", cells.join(" | "))
        };
        let table: String = TABLE.iter().zip(1..).map(row).collect();
        assert!(include_str!("../../../docs/recovery.md").contains(&format!("|---|\n{table}\n")), "\n{table}");
    }

    fn every_case() -> Vec<Facts> {
        use {Bar::*, Device::*, Found::*, Outage::*, Risk::*, Step::*};
        let mut cases = Vec::new();
        for found in [Planning, Pending, Working, Paused, Ending, Over] {
            for bar in [None, Crashes, Latch, Overdue, CallersWish, SiteChanged] {
                let doubted = [Short, Unsure].map(|device| (Once, device));
                let heard = [Read, Repeatable, Once].map(|step| [NotYet, Silent, Sound].map(|device| (step, device)));
                for (step, device) in heard.into_iter().flatten().chain(doubted) {
                    for outage in [Tolerated, Longer, Awaited, Unknown] {
                        cases.extend([UpToR4, R5].map(|risk| Facts { found, bar, step, device, outage, risk }));
                    }
                }
            }
        }
        cases
    }

    #[test]
    fn every_case_has_a_row_and_every_row_a_case() {
        let rows: BTreeSet<_> = every_case().into_iter().map(Facts::row).collect();
        assert_eq!(rows, (0..TABLE.len()).map(Some).collect());
    }

    #[test]
    fn a_task_that_writes_resumes_alone_only_if_nothing_is_in_doubt() {
        for case in every_case().into_iter().filter(|case| case.verdict() == Verdict::Resume && case.step != Step::Read)
        {
            let Facts { found, bar, device, outage, risk, .. } = case;
            assert_eq!(
                (found, bar, device, outage, risk),
                (Found::Working, Bar::None, Device::Sound, Outage::Tolerated, Risk::UpToR4)
            );
        }
    }
}
