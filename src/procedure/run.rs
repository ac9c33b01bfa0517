//! The interpreter. Its whole state is one value, which is the checkpoint.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::cursor::Cursor;
use super::finding::Finding;
use super::standing::Standing;
use super::tally::Count;
use super::{Bench, Delegation, Op, OpKind, Program, ToolCall};
use crate::site::Site;
use crate::site::driver::Value;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    /// While there are branches, it waits at their join.
    #[serde(flatten)]
    pub(super) trunk: Cursor,
    #[serde(default)]
    pub(super) branches: Vec<Cursor>,
    /// The operations that conditions have passed over.
    #[serde(default)]
    skipped: Vec<Range<usize>>,
    /// After an interruption: the writes that the trunk must still repeat, and then a wait for the bands.
    pub(super) restoring: Option<VecDeque<(String, f64)>>,
    /// For each output with a tally, how that stood before its last write.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) counts: BTreeMap<String, Count>,
    /// The last reading of each name, and what analyses made of them.
    pub outputs: Map<String, Json>,
    /// The last result of each tool, by its skill.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub tool_results: Map<String, Json>,
}

/// What a run needs in order to go on.
#[derive(Debug, PartialEq)]
pub enum Need {
    Write {
        channel: String,
        value: f64,
    },
    Read {
        channel: String,
    },
    Confirmation {
        prompt: String,
    },
    /// On the goal with this index. It is given again and again, until that has been decided.
    Decision {
        goal: usize,
    },
    /// `op` is its index in the program.
    Tool {
        call: Box<ToolCall>,
        op: usize,
    },
    /// It is given again after an interruption.
    Child {
        terms: Box<Delegation>,
        op: usize,
    },
    /// Or the answer to what it has asked for.
    Time,
    /// It has ended.
    Nothing,
}

impl Run {
    /// Lets `elapsed` real time pass, and goes as far as it can without help.
    pub fn advance(&mut self, program: &Program, bench: Bench, mut elapsed: Duration) -> Result<(), String> {
        if let Some(writes) = &self.restoring {
            self.trunk.waited += elapsed;
            if !writes.is_empty() || !self.trunk.keeps_bands(&self.standing(program, bench.site), bench)? {
                return Ok(());
            }
            (self.restoring, elapsed) = (None, Duration::ZERO);
        }
        loop {
            for lane in 0..self.lanes().len() {
                self.follow(lane, program, bench, elapsed)?;
            }
            elapsed = Duration::ZERO;
            if self.branches.is_empty() {
                let Some(Op { kind: OpKind::Fork { branches, join }, .. }) = self.trunk.op(program) else {
                    return Ok(());
                };
                self.branches = branches.iter().map(Cursor::on).collect();
                self.trunk.go_to(*join);
            } else if self.branches.iter().all(|branch| branch.op(program).is_none()) {
                self.branches.clear();
            } else {
                return Ok(());
            }
        }
    }

    /// Moves one cursor on, up to the first operation that isn't over.
    fn follow(&mut self, lane: usize, program: &Program, bench: Bench, mut elapsed: Duration) -> Result<(), String> {
        let site = bench.site;
        self.lanes_mut()[lane].waited += elapsed;
        while let Some(op) = self.lanes()[lane].op(program) {
            let mut after = self.lanes()[lane].next + 1;
            let is_over = match &op.kind {
                OpKind::Set { channel, value } => {
                    self.count_before(lane, (channel, *value), program, bench);
                    false
                }
                OpKind::Read { .. }
                | OpKind::Ask { .. }
                | OpKind::Fork { .. }
                | OpKind::Decide { .. }
                | OpKind::Tool(_) => false,
                OpKind::Delegate(it) => {
                    let miss = format!("{} on `{}` hasn't ended", it.skill, it.callee);
                    self.lanes()[lane].has_come(Some(miss), site, it.within_s)?
                }
                OpKind::Fail { message } => return Err(message.clone()),
                OpKind::Settle { channel, within_s } => {
                    self.note_approach(lane, channel, program, bench);
                    let standing = self.standing(program, site);
                    self.lanes_mut()[lane].settles(channel, &standing, bench, *within_s)?
                }
                OpKind::WaitUntil { condition, within_s } => {
                    self.lanes_mut()[lane].awaits(condition, bench, *within_s)?
                }
                OpKind::Hold { duration_s } => {
                    let standing = self.standing(program, site);
                    let cursor = &mut self.lanes_mut()[lane];
                    if cursor.keeps_bands(&standing, bench)? {
                        cursor.held_s += elapsed.as_secs_f64() * site.speed();
                    }
                    cursor.held_s >= *duration_s
                }
                OpKind::Skip { condition, when, to } => {
                    let outcome = self.lanes_mut()[lane].decide(condition, bench)?;
                    if outcome == Some(*when) {
                        self.skipped.push(after..*to);
                        after = *to;
                    }
                    outcome.is_some()
                }
            };
            if !is_over {
                break;
            }
            self.lanes_mut()[lane].go_to(after);
            elapsed = Duration::ZERO;
        }
        Ok(())
    }

    /// A write or a read is given once, and must be answered. Each branch may have one under way, but only one a read.
    pub fn take_need(&mut self, program: &Program) -> Need {
        if let Some(writes) = &self.restoring {
            let Some((channel, value)) = writes.front().filter(|_| self.trunk.may_ask()).cloned() else {
                return Need::Time;
            };
            self.trunk.is_asking = true;
            return Need::Write { channel, value };
        }
        let is_reading = self.asker(program, None).is_some();
        let needs = self.lanes_mut().iter_mut().filter(|cursor| cursor.may_ask()).filter_map(|cursor| {
            let need = match &cursor.op(program)?.kind {
                OpKind::Set { channel, value } => Need::Write { channel: channel.clone(), value: *value },
                OpKind::Read { channel, .. } if !is_reading => Need::Read { channel: channel.clone() },
                OpKind::Ask { prompt } => Need::Confirmation { prompt: prompt.clone() },
                OpKind::Decide { goal } => Need::Decision { goal: *goal },
                OpKind::Tool(call) => Need::Tool { call: call.clone(), op: cursor.next },
                OpKind::Delegate(terms) => Need::Child { terms: terms.clone(), op: cursor.next },
                _ => return None,
            };
            Some((cursor, need))
        });
        // Longest wait first, so that a loop of reads can't starve another branch.
        if let Some((cursor, need)) = needs.min_by_key(|(cursor, _)| std::cmp::Reverse(cursor.waited)) {
            cursor.is_asking = !matches!(need, Need::Confirmation { .. } | Need::Decision { .. });
            return need;
        }
        if self.present(program).is_some() { Need::Time } else { Need::Nothing }
    }

    pub fn written(&mut self, program: &Program, channel: &str) {
        if let Some(writes) = &mut self.restoring {
            writes.pop_front();
            self.trunk.begin_again();
        } else if let Some(cursor) = self.asker(program, Some(channel)) {
            cursor.complete();
        }
    }

    /// The guard is holding back the write to this channel, or else the read. Fails if that has lasted too long.
    pub fn held_back(
        &mut self,
        program: &Program,
        site: &Site,
        written: Option<&str>,
        reason: String,
    ) -> Result<(), String> {
        let cursor = if self.restoring.is_some() { Some(&mut self.trunk) } else { self.asker(program, written) };
        cursor.map_or(Ok(()), |cursor| cursor.hold_back(reason, site))
    }

    pub fn confirmed(&mut self, program: &Program) {
        if matches!(self.trunk.op(program), Some(Op { kind: OpKind::Ask { .. }, .. })) {
            self.trunk.complete();
        }
    }

    /// Goes on from [`Need::Decision`], in the program that follows from the decision.
    pub fn decided(&mut self) {
        self.trunk.complete();
    }

    /// Takes the value that [`Need::Read`] asked for, when the task has run for `elapsed_s`.
    pub fn measured(&mut self, program: &Program, site: &Site, value: Value, elapsed_s: f64) -> Option<Finding> {
        let cursor = self.asker(program, None)?;
        let finding = Finding::of(program, cursor.next, site, value, elapsed_s)?;
        if let Ok(results) = &finding.results {
            cursor.complete();
            self.outputs.extend(results.clone());
        }
        Some(finding)
    }

    /// The cursors that are moving: the branches', or else the trunk's.
    pub(super) fn lanes(&self) -> &[Cursor] {
        if self.branches.is_empty() { std::slice::from_ref(&self.trunk) } else { &self.branches }
    }

    pub(super) fn lanes_mut(&mut self) -> &mut [Cursor] {
        if self.branches.is_empty() { std::slice::from_mut(&mut self.trunk) } else { &mut self.branches }
    }

    /// The cursor that awaits the answer to a write to this channel, or else to a read.
    fn asker(&mut self, program: &Program, written: Option<&str>) -> Option<&mut Cursor> {
        let fits = |op: &Op| match &op.kind {
            OpKind::Set { channel, .. } => written == Some(channel),
            kind => written.is_none() && matches!(kind, OpKind::Read { .. }),
        };
        self.lanes_mut().iter_mut().find(|cursor| cursor.is_asking && cursor.op(program).is_some_and(fits))
    }

    /// The first operation that is still to be completed.
    pub(super) fn present<'p>(&self, program: &'p Program) -> Option<&'p Op> {
        self.ahead(program).find_map(|range| program.ops[range].first())
    }

    /// The stretches of the program that it has yet to pass, in order. The last reaches to the end.
    pub(super) fn ahead(&self, program: &Program) -> impl Iterator<Item = Range<usize>> {
        self.branches.iter().chain([&self.trunk]).map(move |cursor| cursor.ahead(program))
    }

    pub(super) fn standing<'p>(&self, program: &'p Program, site: &Site) -> Standing<'p> {
        let mut not_run: Vec<_> = self.ahead(program).chain(self.skipped.iter().cloned()).collect();
        not_run.sort_by_key(|gap| (gap.start, gap.end));
        let mut from = 0;
        let run = not_run.into_iter().flat_map(|gap| &program.ops[std::mem::replace(&mut from, gap.end)..gap.start]);
        Standing::after(run, site)
    }
}
