//! Text protocols: sends an exchange's requests and collects the fields of its replies.

use std::time::Duration;

use indexmap::IndexMap;

use super::Error;
use super::link::Link;
use crate::site::driver::{Field, Reply, Step, Text};

const MAX_LINE_BYTES: usize = 1024;
const MAX_SERIES_BYTES: usize = 1 << 20;
const MAX_UNASKED_LINES: usize = 4;

pub type Fields = IndexMap<String, Field>;

pub struct Dialogue<'a> {
    pub protocol: &'a Text,
    pub address: &'a str,
    pub patience: Duration,
}

impl Dialogue<'_> {
    pub async fn run(&self, link: &mut Link, steps: &[Step], value: Option<&Field>) -> Result<Fields, Error> {
        let mut fields = Fields::new();
        for step in steps {
            let request = step.send.render(self.address, value) + step.end.as_ref().unwrap_or(&self.protocol.send_end);
            link.send(request.as_bytes()).await?;
            if let Some(reply) = &step.reply {
                fields.extend(self.expect(link, reply, step.timeout.map_or(self.patience, |timeout| timeout.0)).await?);
            }
        }
        Ok(fields)
    }

    async fn expect(&self, link: &mut Link, reply: &Reply, patience: Duration) -> Result<Fields, Error> {
        let end = self.protocol.reply_end.as_bytes();
        let max_bytes = if reply.holds_a_series() { MAX_SERIES_BYTES } else { MAX_LINE_BYTES };
        let line_length =
            |bytes: &[u8]| bytes.windows(end.len()).position(|window| window == end).map(|at| at + end.len());
        for _ in 0..=MAX_UNASKED_LINES {
            let frame = link.receive(patience, max_bytes, line_length).await?;
            let line = &frame[..frame.len() - end.len()];
            let has_shape = |shape: &Reply| shape.parse(line, self.address).is_some();
            if let Some(refusal) = self.protocol.refusals.iter().find(|refusal| has_shape(&refusal.reply)) {
                return Err(Error::Refused(refusal.means.clone()));
            }
            if let Some(fields) = reply.parse(line, self.address) {
                return Ok(fields);
            }
            if !self.protocol.ignore.iter().any(has_shape) {
                return Err(Error::Garbled(format!(
                    "the reply \"{:.80}\" isn't of the form {reply}",
                    line.escape_ascii().to_string()
                )));
            }
        }
        Err(Error::Garbled("only unasked lines came".into()))
    }
}
