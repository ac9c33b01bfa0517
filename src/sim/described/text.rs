//! A described line that speaks text: the first command that fits a request acts and answers.

use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;

use super::effect::{Effect, WrittenEffect};
use super::formula::{Formula, Written};
use super::pattern::Pattern;
use super::variables::Variables;
use super::{WrittenLine, bytes_of};
use crate::sim::device::Reply;
use crate::sim::panel::Panel;
use crate::sim::rig::Measure;
use crate::site::units::Time;
use crate::site::{Error, Place};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenCommand {
    on: String,
    #[serde(rename = "if")]
    only_if: Option<Written>,
    reply: Option<String>,
    #[serde(default)]
    delay: Time,
    #[serde(default)]
    set: IndexMap<String, Written>,
    pulses: Option<String>,
    #[serde(default)]
    feeds: Vec<String>,
    #[serde(rename = "for")]
    lasting: Option<Written>,
}

struct Command {
    request: Pattern,
    only_if: Option<Formula>,
    effect: Effect,
    reply: Option<Pattern>,
    delay: Duration,
}

pub struct Commands {
    commands: Vec<Command>,
    request_end: Vec<u8>,
    reply_end: Vec<u8>,
    /// The reply to a request that fits no command, or is out of range.
    otherwise: Option<Vec<u8>>,
}

impl Commands {
    pub fn new(line: WrittenLine, variables: &Variables, place: &Place) -> Result<Self, Error> {
        let bytes = |key, text: Option<String>| text.map(|text| place.key(key).check(bytes_of(&text))).transpose();
        let request_end = bytes("request_end", line.request_end)?.unwrap_or_else(|| b"\r\n".into());
        place
            .key("request_end")
            .require(!request_end.is_empty(), "a request must end in something, such as \"\\r\"")?;
        let reply_end = bytes("reply_end", line.reply_end)?.unwrap_or_else(|| request_end.clone());
        let command = |(index, written)| Command::new(written, variables, &place.key("commands").key(index));
        let commands = line.commands.into_iter().enumerate().map(command).collect::<Result<_, _>>()?;
        Ok(Self { commands, request_end, reply_end, otherwise: bytes("otherwise", line.otherwise)? })
    }

    /// The byte that completes a request.
    pub fn last_byte(&self) -> u8 {
        self.request_end[self.request_end.len() - 1]
    }

    pub fn answer(&self, request: &[u8], variables: &mut Variables, panel: &mut Panel) -> Option<Reply> {
        let found = request.strip_suffix(&self.request_end[..]).and_then(|request| {
            self.commands.iter().find_map(|command| {
                let heard = command.request.hear(request)?;
                let applies = command.only_if.as_ref().is_none_or(|it| variables.evaluate(it, heard.sent) != 0.0);
                let accepted = applies.then(|| command.effect.accept(heard.writes, heard.sent, variables, panel))??;
                Some((command, heard.sent, accepted))
            })
        });
        let (text, delay) = match found {
            Some((command, sent, accepted)) => {
                accepted.apply(variables, panel);
                (command.reply.as_ref()?.say(sent, variables, panel), command.delay)
            }
            None => (self.otherwise.clone()?, Duration::ZERO),
        };
        Some(Reply { bytes: [&text[..], &self.reply_end].concat(), delay }).filter(|reply| !reply.bytes.is_empty())
    }
}

impl Command {
    fn new(written: WrittenCommand, variables: &Variables, place: &Place) -> Result<Self, Error> {
        let WrittenCommand { on, only_if, reply, delay, set, pulses, feeds, lasting } = written;
        let request = place.key("on").check(Pattern::new(&on, |name| variables.writable(name)))?;
        let has_sent = request.has_sent();
        let reply = reply.map(|text| Pattern::new(&text, |name| variables.find(name)));
        let reply = place.key("reply").check(reply.transpose())?;
        let is_known = has_sent || !reply.as_ref().is_some_and(Pattern::has_sent);
        place.key("reply").require(is_known, "the request has no `{value}`; name a variable instead")?;
        let only_if = only_if.map(|condition| variables.formula(&condition, &Measure::Switch, has_sent));
        let only_if = place.key("if").check(only_if.transpose())?;
        place.key("delay").require(delay <= Time::seconds(60), "a delay may be 60 s at most")?;
        let effect = Effect::new(WrittenEffect { set, pulses, feeds, lasting }, has_sent, variables, place)?;
        Ok(Self { request, only_if, effect, reply, delay: delay.0 })
    }
}
