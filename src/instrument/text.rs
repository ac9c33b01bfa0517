//! Text and binary protocols: sends an exchange's requests and collects the fields of its replies.

use indexmap::IndexMap;

use super::link::Link;
use super::{Error, framing};
use crate::site::driver::{Field, Line, Reply, Step, Text};

const MAX_LINE_BYTES: usize = 1024;
const MAX_SERIES_BYTES: usize = 1 << 20;
const MAX_UNASKED_LINES: usize = 8;
const MAX_QUEUED_ERRORS: usize = 16;

pub type Fields = IndexMap<String, Field>;

pub struct Dialogue<'a> {
    pub protocol: &'a Text,
    pub line: &'a Line,
    pub address: &'a str,
}

impl Dialogue<'_> {
    /// `may_send` is asked before each request.
    pub async fn run(
        &self,
        link: &mut Link,
        steps: &[Step],
        value: Option<&Field>,
        may_send: impl Fn() -> bool,
    ) -> Result<Fields, Error> {
        // All are rendered first, so that a value that doesn't fit leaves nothing half done.
        let requests: Vec<_> =
            steps.iter().map(|step| self.request(step, value)).collect::<Result<_, _>>().map_err(Error::Refused)?;
        let mut fields = Fields::new();
        for (step, request) in steps.iter().zip(requests) {
            link.settle().await;
            if !may_send() {
                return Err(Error::NoPermit);
            }
            link.send(&request).await?;
            link.pause_for(step.pause.unwrap_or(self.line.pause).0);
            if let Some(reply) = &step.reply {
                fields.extend(self.expect(link, step, reply).await?.1);
            }
        }
        Ok(fields)
    }

    /// Empties the instrument's error queue, if it has one, and fails with what that held.
    pub async fn check_errors(&self, link: &mut Link) -> Result<(), Error> {
        let Some(queue) = &self.protocol.errors else { return Ok(()) };
        let step = queue.step();
        let (request, mut errors) = (self.request(&step, None).map_err(Error::Refused)?, Vec::new());
        while errors.len() < MAX_QUEUED_ERRORS {
            link.settle().await;
            link.send(&request).await?;
            link.pause_for(self.line.pause.0);
            let (line, _) = self.expect(link, &step, &queue.entry).await?;
            // A standing alarm is repeated for ever.
            if queue.empty.iter().any(|shape| self.fits(shape, &line)) || errors.last() == Some(&shown(&line)) {
                break;
            }
            errors.push(shown(&line));
        }
        if errors.is_empty() { Ok(()) } else { Err(Error::Refused(errors.join("; "))) }
    }

    /// Fails if bytes that came unasked show the instrument to have restarted or raised an alarm.
    /// Gives the start of an unasked line whose end is yet to come, and could pass for a reply.
    pub fn check_stray<'b>(&self, mut stray: &'b [u8]) -> Result<&'b [u8], Error> {
        if self.protocol.restarts.is_empty() && self.protocol.alarms.is_empty() && self.protocol.ignore.is_empty() {
            return Ok(&[]);
        }
        while let Some((frame, rest)) = framing::length(self.protocol, None, stray).map(|end| stray.split_at(end)) {
            framing::unwrap(self.protocol, frame).map_or(Ok(()), |line| self.check_for_upset(&line))?;
            stray = rest;
        }
        Ok(stray)
    }

    fn request(&self, step: &Step, value: Option<&Field>) -> Result<Vec<u8>, String> {
        let data = step.send.render(self.address, value)?;
        step.end.as_ref().map_or_else(|| framing::wrap(self.protocol, &data), |end| Ok([&data[..], &end.0].concat()))
    }

    /// The reply's data and its fields.
    async fn expect(&self, link: &mut Link, step: &Step, reply: &Reply) -> Result<(Vec<u8>, Fields), Error> {
        let max_bytes = if reply.holds_a_series() { MAX_SERIES_BYTES } else { MAX_LINE_BYTES };
        let patience = step.timeout.unwrap_or(self.line.timeout).0;
        for _ in 0..=MAX_UNASKED_LINES {
            let frame = link
                .receive(patience, max_bytes, |bytes| framing::length(self.protocol, reply.fixed_length(), bytes))
                .await?;
            let line = framing::unwrap(self.protocol, &frame).map_err(Error::Garbled)?;
            self.check_for_upset(&line)?;
            if step.tolerate.as_ref().is_some_and(|shape| self.fits(shape, &line)) {
                return Ok((line, Fields::new()));
            }
            if let Some(refusal) = self.protocol.refusals.iter().find(|refusal| self.fits(&refusal.reply, &line)) {
                let cause = format!("{} ({})", refusal.means, shown(&line));
                return Err(if refusal.may_be_noise { Error::Garbled(cause) } else { Error::Refused(cause) });
            }
            if let Some(fields) = reply.parse(&line, self.address) {
                return Ok((line, fields));
            }
            if !self.protocol.ignore.iter().any(|shape| self.fits(shape, &line)) {
                return Err(Error::Garbled(format!("the reply \"{}\" isn't of the form {reply}", shown(&line))));
            }
        }
        Err(Error::Garbled("only unasked lines came".into()))
    }

    fn check_for_upset(&self, line: &[u8]) -> Result<(), Error> {
        if self.protocol.restarts.iter().any(|shape| self.fits(shape, line)) {
            return Err(Error::Restarted);
        }
        let alarm = self.protocol.alarms.iter().find(|alarm| self.fits(&alarm.reply, line));
        alarm.map_or(Ok(()), |alarm| Err(Error::Alarm(alarm.means.clone())))
    }

    fn fits(&self, shape: &Reply, line: &[u8]) -> bool {
        shape.parse(line, self.address).is_some()
    }
}

fn shown(line: &[u8]) -> String {
    format!("{:.80}", line.escape_ascii().to_string().replace("\\\"", "\""))
}
