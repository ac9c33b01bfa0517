//! What tools and other boxes add to a plan's terms: the risk that staff declare, and a limit on the class of its data.

use crate::hcp::{DataClass, ReasonCode, Rejection, Risk};
use crate::procedure::{Op, OpKind, Program};
use crate::site::Site;

/// What staff have declared of a step that is done outside the daemon.
pub struct Terms<'a> {
    pub skill: &'a str,
    risk: Risk,
    max_data_class: DataClass,
    /// Who is given the data, in words.
    recipient: String,
}

impl<'a> Terms<'a> {
    pub fn of(op: &'a Op, site: &Site) -> Option<Self> {
        match &op.kind {
            OpKind::Tool(call) => Some(Self {
                skill: &call.skill,
                risk: call.terms(site).risk,
                max_data_class: site.config.tool_servers[&call.server].max_data_class,
                recipient: format!("the tool {}", call.skill),
            }),
            OpKind::Delegate(delegation) => Some(Self {
                skill: &delegation.skill,
                risk: delegation.risk,
                max_data_class: site.config.delegates[&delegation.callee].max_data_class,
                recipient: format!("the box `{}`", delegation.callee),
            }),
            _ => None,
        }
    }
}

pub fn risk(site: &Site, program: &Program) -> Risk {
    program.ops.iter().filter_map(|op| Terms::of(op, site)).map(|terms| terms.risk).max().unwrap_or(Risk::R1)
}

pub fn admit(site: &Site, program: &Program, class: DataClass) -> Result<(), Rejection> {
    // Even a task that was submitted on this box crosses the broker to reach another.
    let gap = site.config.secrecy_gap(&site.config.callee).filter(|_| class.is_secret());
    program.ops.iter().try_for_each(|op| {
        let Some(Terms { max_data_class, recipient, .. }) = Terms::of(op, site) else { return Ok(()) };
        let (fault, limit) = match gap.filter(|_| op.delegation().is_some()) {
            Some(gap) => (format!("this box can't send {class} data to {recipient}: {gap}"), DataClass::T2),
            None if class <= max_data_class => return Ok(()),
            None => {
                (format!("{recipient} may be given data up to {max_data_class}, and this is {class}"), max_data_class)
            }
        };
        Err(Rejection::new(ReasonCode::DataClassificationUnsupported, super::blame(program, op, fault))
            .suggesting(format!("leave that step out, or submit as {} if the data allows", limit.min(max_data_class))))
    })
}
