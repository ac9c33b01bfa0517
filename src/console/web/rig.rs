//! What the page needs to know of the site's files: channels with their limits, and what a task can be made of.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use serde_json::{Map, Value, json};

use super::Console;
use super::door::Viewer;
use super::fault::reply;
use crate::hcp::PeerId;
use crate::site::profile::Condition;
use crate::site::{Relation, Site};

pub async fn describe(State(console): State<Arc<Console>>, _: Viewer) -> Response {
    let site = &console.site;
    reply(json!({"channels": channels(site), "capabilities": capabilities(site)}))
}

/// In the profile's order, which puts first what staff thought of first.
fn channels(site: &Site) -> Vec<Value> {
    let profile = &site.profile;
    let mut names: Vec<_> = site.polled().into_iter().collect();
    names.sort_by_key(|name| {
        let behind = profile.output_behind(name).map(|(output, _)| output);
        behind.and_then(|output| profile.outputs.get_index_of(output)).unwrap_or(usize::MAX)
    });
    let describe = |name: &str| {
        let output = profile.outputs.get(name);
        json!({
            "name": name, "unit": site.rig.channels[name].unit, "is_output": output.is_some(),
            "measured_by": output.and_then(|output| output.measured_by.as_ref()), "limits": limits(site, name),
        })
    };
    names.into_iter().map(describe).collect()
}

/// Only those that hold at all times, since a line on a plot can't say when it applies.
fn limits(site: &Site, channel: &str) -> Vec<Value> {
    let always_armed = site.profile.interlocks.values().filter(|rule| rule.armed_while.is_empty());
    let trips = always_armed.filter_map(|rule| match &rule.trips_on {
        Condition::Limit(test) if test.channel == channel => match test.relation {
            Relation::Above => Some(("trips above", test.level.value)),
            Relation::Below => Some(("trips below", test.level.value)),
            Relation::Is => None,
        },
        _ => None,
    });
    let most = site.profile.outputs.get(channel).and_then(|output| Some(("at most", output.max.as_ref()?.value)));
    trips.chain(most).map(|(kind, value)| json!({"kind": kind, "value": value})).collect()
}

fn capabilities(site: &Site) -> Vec<Value> {
    let local = site.config.callers.get(&PeerId::local());
    let skill = |name: &String| {
        let skill = &site.skills[name];
        let params = skill
            .params
            .iter()
            .map(|(name, param)| (name.clone(), json!({"unit": param.unit, "default": param.admit(None).ok()})));
        json!({"name": name, "description": skill.description, "params": params.collect::<Map<_, _>>()})
    };
    let offered = site.capabilities.iter().filter(|(name, _)| local.is_some_and(|local| local.may_use(name)));
    offered
        .map(|(name, it)| {
            json!({"name": name, "description": it.description, "skills": it.skills.iter().map(skill).collect::<Vec<_>>()})
        })
        .collect()
}
