//! What a plan's tools add to its terms: the risk that staff declare, and a limit on the class of its data.

use crate::hcp::{DataClass, ReasonCode, Rejection, Risk};
use crate::procedure::{Op, Program};
use crate::site::Site;

pub fn risk(site: &Site, program: &Program) -> Risk {
    program.ops.iter().filter_map(Op::tool_call).map(|call| call.terms(site).risk).max().unwrap_or(Risk::R1)
}

pub fn admit(site: &Site, program: &Program, class: DataClass) -> Result<(), Rejection> {
    program.ops.iter().try_for_each(|op| {
        let Some(call) = op.tool_call() else { return Ok(()) };
        let limit = site.config.tool_servers[&call.server].max_data_class;
        if class <= limit {
            return Ok(());
        }
        let fault = format!("the tool {} may be given data up to {limit}, and this is {class}", call.skill);
        Err(Rejection::new(ReasonCode::DataClassificationUnsupported, super::blame(program, op, fault))
            .suggesting(format!("leave that step out, or submit as {limit} if the data allows")))
    })
}
