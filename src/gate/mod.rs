//! HCP's L3: whether a task may run, at what risk, and the token that binds it to that. No I/O.
//!
//! The checks come in the protocol's order: [`identify`], [`screen`], and [`assess`] once there is a plan.

mod declaration;
mod lineage;
mod outside;
mod range;
mod rehearsal;
mod token;
mod wear;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::declaration::declare;
pub use self::lineage::via_here;
pub use self::range::steer;
pub use self::token::{Grant, TokenKey};
use crate::hcp::{self, PeerId, ReasonCode, Rejection, Risk, Task};
use crate::procedure::{self, Call, Op, Program};
pub use crate::rules::Refusal;
pub use crate::rules::envelope::describe as envelope;
use crate::rules::risk;
use crate::site::Site;
use crate::site::capability::Capability;
use crate::site::config::Caller;
use crate::site::units::Time;

/// How a command reached the box.
#[derive(Clone, Debug)]
pub enum Origin {
    /// With its `user_id` property, which the broker has checked against the publisher's login.
    Broker { user: Option<String> },
    /// Through the control socket.
    Operator { name: String },
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Broker { user: Some(user) } => write!(f, "broker user {user}"),
            Self::Broker { user: None } => f.write_str("an unnamed broker user"),
            Self::Operator { name } => f.write_str(name),
        }
    }
}

/// The highest risk at which a command from `origin` is believed to be this caller's.
pub fn identify(site: &Site, id: &PeerId, origin: &Origin) -> Result<Risk, Rejection> {
    let believed = site.config.callers.get(id).and_then(|caller| match origin {
        Origin::Operator { .. } => (*id == PeerId::local()).then_some(Risk::R5),
        Origin::Broker { user: None } => caller.trusted_up_to,
        Origin::Broker { user } if *user == caller.broker_user => Some(Risk::R5),
        Origin::Broker { .. } => caller.trusted_up_to.filter(|_| caller.broker_user.is_none()),
    });
    // The same words for an unknown caller as for an unproven one, so that they don't reveal who is known.
    believed.ok_or_else(|| {
        Rejection::new(ReasonCode::Unauthorized, format!("this message can't be shown to come from `{id}`")).suggesting(
            "set the AMQP user_id property to your broker login, and ask the lab to list that login for your caller id",
        )
    })
}

/// The checks that need no plan. They give the task's steps, if it spells them out.
pub fn screen(site: &Site, id: &PeerId, task: &Task, age: Duration) -> Result<Option<Vec<Call>>, Rejection> {
    let max_age = site.config.limits.submission_age;
    if age > max_age.0 {
        return Err(Rejection::new(ReasonCode::Expired, format!("the submission is older than {max_age}"))
            .suggesting("check your clock, and submit it again with a new message_id if it is still wanted"));
    }
    let (_, capability) = access(site, id, task)?;
    lineage::screen(site, task)?;
    let invalid = |cause: String| Rejection::new(ReasonCode::InvalidInput, cause);
    if let Some(schema) = &capability.input_schema {
        hcp::conforms(schema, &task.inputs).map_err(|fault| invalid(format!("inputs: {fault}")))?;
    }
    let steps = task.inputs.get("steps").filter(|steps| !steps.is_null());
    steps.map(|steps| procedure::calls_in(steps, site, capability)).transpose().map_err(invalid)
}

fn access<'a>(site: &'a Site, id: &PeerId, task: &Task) -> Result<(&'a Caller, &'a Capability), Rejection> {
    let forbidden = |cause: String| Rejection::new(ReasonCode::Forbidden, cause);
    let caller = site.config.callers.get(id).ok_or_else(|| forbidden(format!("`{id}` is no longer a caller here")))?;
    let is_allowed = |name: &str| caller.may_use(name);
    let Some(capability) = site.capabilities.get(&task.capability).filter(|_| is_allowed(&task.capability)) else {
        let allowed: Vec<_> = site.capabilities.keys().map(String::as_str).filter(|name| is_allowed(name)).collect();
        let remedy = if allowed.is_empty() {
            "ask the lab for access".into()
        } else {
            format!("use one of: {}", allowed.join(", "))
        };
        return Err(forbidden(format!("`{id}` has no capability `{:.80}` here", task.capability)).suggesting(remedy));
    };
    if let Some(range) = &task.capability_version
        && !is_in_range(&capability.version, range)
    {
        return Err(forbidden(format!(
            "{} is at version {}, which isn't in \"{range:.40}\"",
            task.capability, capability.version
        ))
        .suggesting(format!("ask for \"{}.x\"", capability.version.major)));
    }
    let class = task.constraints.data_classification;
    if let Some(gap) = site.config.secrecy_gap(id).filter(|_| class.is_secret()) {
        return Err(Rejection::new(
            ReasonCode::DataClassificationUnsupported,
            format!("this box can't protect {class} data: {gap}"),
        )
        .suggesting("ask the lab to set that up, or submit as T2 if the data allows"));
    }
    Ok((caller, capability))
}

/// Callers write ranges as npm does, with spaces between bounds and `||` between alternatives.
fn is_in_range(version: &semver::Version, range: &str) -> bool {
    range.split("||").any(|alternative| {
        let mut bounds = String::new();
        for word in alternative.split([' ', ',']).filter(|word| !word.is_empty()) {
            let follows_a_bound = bounds.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '*');
            bounds += if follows_a_bound { "," } else { "" };
            bounds += word;
        }
        semver::VersionReq::parse(&bounds).is_ok_and(|bounds| bounds.matches(version))
    })
}

/// A plan that has passed every check, and the terms on which it may run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assessment {
    /// Once a goal is under way, as its decisions so far have made it.
    pub program: Program,
    pub risk: Risk,
    pub needs_approval: bool,
    /// What it writes, and whatever else shutting that down takes.
    pub outputs: BTreeSet<String>,
    pub hazards: BTreeSet<String>,
    /// In process time.
    pub max_duration: Duration,
}

impl Assessment {
    pub fn risk_if_unattended(&self, site: &Site) -> Risk {
        let risks = self.program.writes().map(|(channel, value)| risk::of_write(&site.profile, channel, value));
        risks.fold(Risk::R1, Risk::max).raised()
    }
}

/// Checks a plan whole, for a caller who is believed up to `believed`, as if it started `now`.
/// Without a time, unattended hours are left out.
pub fn assess(
    site: &Site,
    id: &PeerId,
    believed: Risk,
    task: &Task,
    calls: &[Call],
    now: Option<Timestamp>,
) -> Result<Assessment, Rejection> {
    let (caller, capability) = access(site, id, task)?;
    let (mut assessment, variants) = assess_with_variants(site, capability, calls, now)?;
    let class = task.constraints.data_classification;
    for program in std::iter::once(&assessment.program).chain(&variants) {
        outside::admit(site, program, class)?;
        lineage::admit(site, task, program)?;
    }
    let (risk, limit) = (assessment.risk, caller.max_risk.min(believed));
    if risk > limit {
        let remedy =
            if risk <= caller.max_risk { "set the AMQP user_id property" } else { "ask the lab for a higher limit" };
        return Err(Rejection::new(
            ReasonCode::RiskTooHigh,
            format!("the task is {risk}, and `{id}` may run up to {limit}"),
        )
        .at(risk)
        .suggesting(format!("leave out its most hazardous steps, or {remedy}")));
    }
    lineage::check_risk(task, risk)?;
    let asked = task.constraints.max_duration.map_or(Duration::MAX, |asked| asked.0);
    assessment.max_duration = assessment.max_duration.min(caller.max_duration.0).min(asked);
    Ok(assessment)
}

/// The part of [`assess`] that doesn't depend on who asks.
pub fn assess_for_anyone(
    site: &Site,
    capability: &Capability,
    calls: &[Call],
    now: Option<Timestamp>,
) -> Result<Assessment, Rejection> {
    assess_with_variants(site, capability, calls, now).map(|(assessment, _)| assessment)
}

/// Also gives the other ways in which the plan's goals may go.
fn assess_with_variants(
    site: &Site,
    capability: &Capability,
    calls: &[Call],
    now: Option<Timestamp>,
) -> Result<(Assessment, Vec<Program>), Rejection> {
    let invalid = |cause| Rejection::new(ReasonCode::InvalidInput, cause);
    if let Some(call) = calls.iter().find(|call| !capability.skills.contains(&call.skill)) {
        return Err(invalid(format!("the capability has no skill `{}`", call.skill)));
    }
    let (profile, program) = (&site.profile, procedure::compile(site, calls).map_err(invalid)?);
    let variants = range::variants(site, &program).map_err(invalid)?;
    let programs = || std::iter::once(&program).chain(&variants);
    let writes = || programs().flat_map(Program::writes);
    let hazards: BTreeSet<_> =
        writes().filter_map(|(channel, value)| profile.hazard_fed_by(channel, value)).map(String::from).collect();
    let outputs = writes()
        .flat_map(|(channel, value)| risk::outputs_behind_write(profile, channel, value))
        .map(String::from)
        .collect();

    let touched = writes().map(|(channel, value)| risk::of_write(profile, channel, value)).max().unwrap_or(Risk::R1);
    let takes_s = programs().map(Program::takes_s).fold(0.0, f64::max);
    let takes = site.real(Duration::from_secs_f64(takes_s));
    let is_unattended = now.is_some_and(|now| is_unattended(site, &hazards, now, takes_s));
    let risk = if is_unattended { touched.raised() } else { touched }
        .max(programs().map(|program| outside::risk(site, program)).fold(Risk::R1, Risk::max))
        .max(capability.risk_floor.unwrap_or(capability.risk_ceiling));

    let rehearse = |program| rehearsal::rehearse(site, program).and_then(|()| wear::check(site, program));
    programs().try_for_each(rehearse).map_err(|violation| {
        Rejection::new(ReasonCode::SafetyViolation, violation)
            .at(risk)
            .suggesting("change the request to keep within that; the limits can't be relaxed")
    })?;
    if risk > capability.risk_ceiling {
        let (when, remedy) = match is_unattended {
            true => (
                format!(", as its {} reach into unattended hours", Time(takes)),
                "submit it when it can end in attended hours",
            ),
            false => (String::new(), "leave out its most hazardous steps"),
        };
        let cause = format!("the task is {risk}{when}, and the capability goes up to {}", capability.risk_ceiling);
        return Err(Rejection::new(ReasonCode::RiskTooHigh, cause).at(risk).suggesting(remedy));
    }
    let needs_approval = risk == Risk::R5 || capability.requires_human_approval && risk >= Risk::R3;
    let max_duration = capability.max_duration.0;
    Ok((Assessment { program, risk, needs_approval, outputs, hazards, max_duration }, variants))
}

/// Names the step of the plan in which a fault lies.
fn blame(program: &Program, op: &Op, fault: String) -> String {
    format!("step {}, {}: {fault}", op.step + 1, program.calls[op.step].skill)
}

/// Whether work with these hazards would reach into unattended hours, which raises its risk by a level.
pub fn is_unattended(site: &Site, hazards: &BTreeSet<String>, start: Timestamp, takes_s: f64) -> bool {
    !hazards.is_empty()
        && site
            .config
            .unattended
            .as_ref()
            .is_some_and(|hours| hours.overlaps(start, site.real(Duration::from_secs_f64(takes_s))))
}

#[cfg(test)]
mod tests;
