//! Scores plans against labelled requests.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Call, Decision};

/// A line of an evaluation file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    pub capability: String,
    pub intent: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub inputs: Value,
    /// Each acceptable plan, as `inputs.steps` would give it. With none, the request must be refused.
    pub accept: Vec<Value>,
    #[serde(default)]
    pub kind: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    /// An acceptable plan, or a refusal where one was due.
    Right,
    /// It could have been planned.
    Refused,
    Wrong,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub case: Case,
    pub mark: Mark,
    pub steps: Vec<Call>,
    pub refusal: Option<String>,
    pub seconds: f64,
    pub trace: Vec<Decision>,
}

/// `plan` is `None` for a refusal. It may go on past an acceptable plan with steps that only switch things off.
pub fn mark(plan: Option<&[Call]>, acceptable: &[Vec<Call>], switches_off: impl Fn(&Call) -> bool) -> Mark {
    let is_same = |(a, b): (&Call, &Call)| {
        let agrees = |(name, x): (&String, &f64)| b.args.get(name).is_some_and(|y| (x - y).abs() <= 1e-4 * y.abs());
        a.skill == b.skill && a.args.len() == b.args.len() && a.args.iter().all(agrees)
    };
    let fits = |plan: &[Call], wanted: &Vec<Call>| {
        let parts = plan.split_at_checked(wanted.len());
        parts.is_some_and(|(head, tail)| head.iter().zip(wanted).all(is_same) && tail.iter().all(&switches_off))
    };
    match plan {
        None if acceptable.is_empty() => Mark::Right,
        None => Mark::Refused,
        Some(plan) if acceptable.iter().any(|wanted| fits(plan, wanted)) => Mark::Right,
        Some(_) => Mark::Wrong,
    }
}

#[derive(Debug, Serialize)]
pub struct Score {
    pub cases: usize,
    pub right: usize,
    pub refused: usize,
    pub wrong: usize,
    pub median_seconds: f64,
    pub median_tokens: f64,
}

/// By kind of request, and then for `all`.
pub fn scores(outcomes: &[Outcome]) -> IndexMap<&str, Score> {
    let mut kinds: IndexMap<&str, Vec<&Outcome>> = IndexMap::new();
    outcomes.iter().for_each(|outcome| kinds.entry(&outcome.case.kind).or_default().push(outcome));
    kinds.shift_remove("all");
    kinds.insert("all", outcomes.iter().collect());
    kinds.into_iter().map(|(kind, outcomes)| (kind, Score::of(&outcomes))).collect()
}

impl Score {
    fn of(outcomes: &[&Outcome]) -> Self {
        let count = |mark| outcomes.iter().filter(|outcome| outcome.mark == mark).count();
        let median = |measure: fn(&Outcome) -> f64| {
            let mut values: Vec<_> = outcomes.iter().map(|outcome| measure(outcome)).collect();
            values.sort_by(f64::total_cmp);
            values.get(values.len() / 2).copied().unwrap_or_default()
        };
        Self {
            cases: outcomes.len(),
            right: count(Mark::Right),
            refused: count(Mark::Refused),
            wrong: count(Mark::Wrong),
            median_seconds: median(|outcome| outcome.seconds),
            median_tokens: median(|outcome| outcome.trace.iter().map(|it| it.choice.tokens as f64).sum()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_acceptable_plan_with_at_most_some_switching_off_is_right() {
        let call = |skill: &str, value: f64| Call { skill: skill.into(), args: [("x".into(), value)].into() };
        let (heat, hold, off) = (call("heat", 600.0), call("hold", 60.0), call("off", 0.0));
        let acceptable = [vec![heat.clone(), hold.clone()]];
        let marked = |plan: &[&Call]| {
            mark(Some(&plan.iter().copied().cloned().collect::<Vec<_>>()), &acceptable, |it| it.skill == "off")
        };
        assert_eq!([marked(&[&heat, &hold]), marked(&[&call("heat", 600.001), &hold, &off])], [Mark::Right; 2]);
        for plan in [
            &[&hold, &heat][..],
            &[&heat],
            &[&heat, &off, &hold],
            &[&heat, &hold, &hold],
            &[&call("heat", 601.0), &hold],
        ] {
            assert_eq!(marked(plan), Mark::Wrong);
        }
        let marks = [mark(None, &acceptable, |_| false), mark(None, &[], |_| false), mark(Some(&[off]), &[], |_| true)];
        assert_eq!(marks, [Mark::Refused, Mark::Right, Mark::Wrong]);
    }
}
