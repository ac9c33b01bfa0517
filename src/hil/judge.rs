//! Decides whether a condition holds in what has been seen, and says what was seen instead. No I/O.

use std::collections::HashMap;

use serde_json::Value;

use super::comparison::{Comparison, Test};
use super::condition::{Condition, Pattern, listed};
use super::seen::{Cause, Mark, Seen, Write};
use super::stream::{self, Stream};
use super::written::{Ending, word};
use crate::console::Status;
use crate::hcp::Envelope;
use crate::sim::Measure;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    /// It doesn't hold, and no longer can.
    Never,
    NotYet,
    Holds,
}

pub struct Finding {
    pub truth: Truth,
    pub seen: String,
}

impl Finding {
    pub fn new(holds: bool, seen: String) -> Self {
        Self { truth: if holds { Truth::Holds } else { Truth::NotYet }, seen }
    }

    /// For when nothing more will happen.
    pub fn last_word_if(self, is_final: bool) -> Self {
        if is_final && self.truth == Truth::NotYet { Self { truth: Truth::Never, ..self } } else { self }
    }
}

/// Only writes and messages after `since` count.
pub fn judge(condition: &Condition, seen: &Seen, since: Mark) -> Finding {
    let writes = &seen.writes[since.writes..];
    let status = |find: &dyn Fn(&Status) -> (bool, String)| {
        let (holds, words) = seen.status.as_ref().map_or((false, "no daemon answers".into()), find);
        Finding::new(holds, words)
    };
    let latch = |status: &Status| format!("the latch holds {}", listed(&status.latched, ", "));
    match condition {
        Condition::All(all) => {
            let findings: Vec<_> = all.iter().map(|one| judge(one, seen, since)).collect();
            let truth = findings.iter().map(|finding| finding.truth).min().unwrap_or(Truth::Holds);
            let telling = findings.iter().filter(|finding| truth == Truth::Holds || finding.truth != Truth::Holds);
            Finding { truth, seen: listed(telling.map(|finding| &finding.seen), "; ") }
        }
        Condition::State(Test { channel, comparison, .. }) => {
            let value = seen.state.get(channel).copied().unwrap_or(f64::NAN);
            Finding::new(comparison.passes(value), format!("{channel} is {}", seen.show(channel, value)))
        }
        Condition::Wrote(tests) => order_of(tests, writes, seen),
        Condition::History { channel, are, merges_repeats } => {
            let sent = seen.writes.iter().filter(|write| matches!(write.cause, Cause::Write | Cause::Refused));
            let own = sent.filter(|write| write.channel == *channel);
            let mut values: Vec<_> = own.map(|write| write.value).collect();
            values.dedup_by(|a, b| *merges_repeats && a == b);
            let agrees = values.iter().zip(are).all(|(value, (expected, _))| expected.passes(*value));
            let words = listed(values.iter().map(|value| seen.show(channel, *value)), ", ");
            Finding::new(agrees && values.len() == are.len(), format!("{channel} was written {words}"))
                .last_word_if(!agrees || values.len() > are.len())
        }
        Condition::Dropped(channel) => {
            let has_dropped = writes.iter().any(|write| write.channel == *channel && write.cause == Cause::Watchdog);
            Finding::new(has_dropped, format!("{} watchdog dropped {channel}", if has_dropped { "its" } else { "no" }))
        }
        Condition::Message(pattern) => {
            let found = seen.stream(since).0.into_iter().find(|message| fits(message, pattern));
            let whole = seen.stream(Mark::default());
            Finding::new(found.is_some(), found.map_or_else(|| whole.latest(), stream::describe))
                .last_word_if(whole.ending().is_some())
        }
        Condition::Ended(ending, pattern) => ended(*ending, pattern, &seen.stream(Mark::default()), seen.has_lost_mail),
        Condition::Tripped(cause) => status(&|it| (it.latched.first() == Some(cause), latch(it))),
        Condition::Latched(causes) => {
            status(&|it| (are_same(&it.latched.iter().collect::<Vec<_>>(), causes), latch(it)))
        }
        Condition::Unavailable(hazards) => status(&|it| {
            let reasons = it.unavailable.iter().map(|(hazard, reason)| format!("{hazard} ({reason})"));
            let holds = are_same(&it.unavailable.keys().collect::<Vec<_>>(), hazards);
            (holds, format!("the guard holds off {}", listed(reasons, ", ")))
        }),
        Condition::Waiting { whom, saying } => status(&|it| {
            let task = it.desk.sessions.iter().find(|view| Some(view.session_id) == seen.session());
            task.map_or((false, "the task isn't live".into()), |task| {
                let says = saying.as_ref().is_none_or(|words| task.activity.contains(words));
                (task.waiting_for == Some(*whom) && says, format!("the task is {}: {}", task.state, task.activity))
            })
        }),
    }
}

/// How the latest look's writes broke what must hold, or mustn't, even if they were undone since.
pub fn brief_breach(condition: &Condition, must_hold: bool, seen: &Seen) -> Option<String> {
    let (members, writes) = (condition.members(), seen.new_writes());
    let tests: Vec<_> =
        members.iter().filter_map(|it| if let Condition::State(test) = it { Some(test) } else { None }).collect();
    let is_breach = |(index, write): &(usize, &Write)| {
        let mut own = tests.iter().filter(|test| test.channel == write.channel);
        if must_hold {
            own.any(|test| !test.comparison.passes(write.value))
        } else {
            // Messages and the status can't be placed among the writes.
            own.next().is_some() && tests.len() == members.len() && tests.iter().all(|test| held_at(*index, test, seen))
        }
    };
    let (_, Write { channel, value, cause }) = writes.iter().enumerate().find(is_breach)?;
    let verb = if *cause == Cause::Refused { "refused" } else { "was" };
    Some(format!("{channel} {verb} {}", seen.show(channel, *value)))
}

/// Whether it passed at one of the new writes. What wasn't written must have passed at the looks on both sides.
fn held_at(index: usize, Test { channel, comparison, .. }: &Test, seen: &Seen) -> bool {
    let own = seen.new_writes().iter().enumerate();
    let own = own.filter(|(at, write)| write.channel == *channel && (write.cause != Cause::Refused || *at == index));
    let (so_far, later): (Vec<_>, Vec<_>) = own.partition(|(at, _)| *at <= index);
    let passes_in = |state: &HashMap<String, f64>| state.get(channel).is_some_and(|value| comparison.passes(*value));
    match so_far.last() {
        Some((_, write)) => comparison.passes(write.value),
        None => passes_in(&seen.earlier_state) && (!later.is_empty() || passes_in(&seen.state)),
    }
}

/// Refuses text in `with` that isn't a test, once a message shows that its field is a number.
pub fn check_tests(condition: &Condition, seen: &Seen) -> Result<(), String> {
    for member in condition.members() {
        let (Condition::Message(pattern) | Condition::Ended(_, pattern)) = member else { continue };
        let messages = seen.stream(Mark::default()).0.into_iter().map(stream::contents);
        for (_, fields) in messages.filter(|(kind, _)| *kind == pattern.kind) {
            pattern.with.iter().try_for_each(|(name, expected)| check_field(name, &fields[name], expected))?;
        }
    }
    Ok(())
}

fn check_field(name: &str, seen: &Value, expected: &Value) -> Result<(), String> {
    match expected {
        Value::Object(fields) => fields.iter().try_for_each(|(name, it)| check_field(name, &seen[name], it)),
        Value::String(test) if seen.is_number() => Comparison::parse(test, &Measure::Number)
            .map(drop)
            .map_err(|why| format!("`{name}` is a bare number, to be tested as in \"above 1.4\": {why}")),
        _ => Ok(()),
    }
}

fn are_same(seen: &[&String], expected: &[String]) -> bool {
    seen.iter().all(|name| expected.contains(name)) && expected.iter().all(|name| seen.contains(&name))
}

fn order_of(tests: &[Test], writes: &[Write], seen: &Seen) -> Finding {
    let passes = |test: &Test, write: &Write| {
        write.channel == test.channel && write.cause != Cause::Watchdog && test.comparison.passes(write.value)
    };
    let firsts: Vec<_> = tests.iter().map(|test| writes.iter().position(|write| passes(test, write))).collect();
    let mut found: Vec<_> = firsts.iter().flatten().copied().collect();
    let is_in_order = firsts.iter().map(|first| first.unwrap_or(usize::MAX)).is_sorted();
    found.sort_unstable();
    let show = |index: &usize| {
        let Write { channel, value, .. } = &writes[*index];
        format!("{channel} = {}", seen.show(channel, *value))
    };
    let words = format!("of these, the instruments were sent {}", listed(found.iter().map(show), ", then "));
    Finding::new(is_in_order && found.len() == tests.len(), words).last_word_if(!is_in_order)
}

fn ended(expected: Ending, pattern: &Pattern, stream: &Stream, may_have_gaps: bool) -> Finding {
    let Some(ending) = stream.ending() else { return Finding::new(false, stream.latest()) };
    let flaw = if may_have_gaps || ending == Ending::Rejected { None } else { stream.flaw() };
    let holds = ending == expected && flaw.is_none() && stream.0.iter().any(|message| fits(message, pattern));
    let flaw = flaw.map(|flaw| format!(", but {flaw}")).unwrap_or_default();
    Finding::new(holds, format!("it ended {}, in {}{flaw}", word(ending), stream.result())).last_word_if(true)
}

pub fn fits(message: &Envelope, Pattern { kind, with, saying }: &Pattern) -> bool {
    let (own_kind, fields) = stream::contents(message);
    own_kind == kind
        && with.iter().all(|(name, expected)| is_like(&fields[name], expected))
        && saying.as_ref().is_none_or(|words| stream::words(message).contains(words))
}

/// A table need have only the fields asked for, and a number may be given a test, such as `"above 5"`.
fn is_like(seen: &Value, expected: &Value) -> bool {
    match (seen.as_f64(), expected) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, expected)| is_like(&seen[name], expected)),
        (Some(number), Value::String(test)) => {
            Comparison::parse(test, &Measure::Number).is_ok_and(|it| it.passes(number))
        }
        (Some(number), _) => expected.as_f64() == Some(number),
        (None, _) => seen == expected,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::hil::comparison::Measures;

    fn measures() -> Measures {
        ["a", "b"].map(|name| (name.to_owned(), Measure::Number)).into()
    }

    /// Two looks at `a` and `b`, with these writes between them. A value over 300 is refused.
    fn looks(earlier: [f64; 2], writes: &[(&str, f64)], now: [f64; 2]) -> Seen {
        let (mut seen, state) = (Seen::new(measures()), |values| measures().into_keys().zip(values).collect());
        seen.state = state(earlier);
        seen.begin_look();
        seen.state = state(now);
        for (channel, value) in writes {
            let line = json!({"t": 0, "channel": channel, "value": value, "refused": *value > 300.0});
            seen.add_write(serde_json::from_value(line).unwrap());
        }
        seen
    }

    fn all(tests: &[&str]) -> Condition {
        Condition::All(tests.iter().map(|text| Condition::State(Test::parse(text, &measures()).unwrap())).collect())
    }

    #[test]
    fn a_refused_value_counts_as_a_write_but_does_not_last() {
        let seen = looks([0.0; 2], &[("a", 400.0), ("b", 1.0)], [0.0, 1.0]);
        assert_eq!(brief_breach(&all(&["a above 300"]), false, &seen).unwrap(), "a refused 400");
        assert_eq!(brief_breach(&all(&["a above 300", "b is 1"]), false, &seen), None);
        let unwritten = Condition::History { channel: "a".into(), are: Vec::new(), merges_repeats: false };
        assert!(judge(&unwritten, &seen, Mark::default()).truth == Truth::Never);
    }

    #[test]
    fn a_write_that_is_undone_between_two_looks_counts() {
        let blip = [("a", 1.0), ("a", 0.0)];
        let overlaps = |seen| brief_breach(&all(&["a is 1", "b is 1"]), false, &seen).is_some();
        assert!(overlaps(looks([0.0, 1.0], &blip, [0.0, 1.0])));
        assert!(overlaps(looks([0.0, 1.0], &[("a", 1.0), ("b", 0.0)], [1.0, 0.0])));
        assert!(!overlaps(looks([0.0, 1.0], &[("b", 0.0), ("a", 1.0)], [1.0, 0.0])));
        assert!(!overlaps(looks([0.0, 1.0], &blip, [0.0, 0.0])), "`b` may have fallen first");
        let seen = looks([0.0, 1.0], &blip, [0.0, 1.0]);
        assert_eq!(brief_breach(&all(&["a is 0", "b is 1"]), true, &seen).unwrap(), "a was 1");
        assert_eq!(brief_breach(&all(&["a below 2", "b is 1"]), true, &seen), None);
    }

    #[test]
    fn only_a_test_may_be_put_to_a_number() {
        let check = |seen, test| check_field("outputs", &json!({"mass": seen}), &json!({"mass": test}));
        assert!(check(json!(1.5), "above 1.4 g").is_err() && check(json!(1.5), "over 50").is_err());
        assert!(check(json!(1.5), "above 50").is_ok() && check(json!("text"), "over 50").is_ok());
    }
}
