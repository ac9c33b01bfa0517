//! The capabilities that are offered as tools: from files, or else as the callee last declared them.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::time::timeout;

use super::tools::{ABORT, PREVIEW, STATUS};
use crate::caller::Caller;
use crate::hcp::Declaration;

/// Clients don't wait long for a list of tools, and they need `status` and `abort` even while the callee is off.
const PATIENCE: Duration = Duration::from_secs(10);
/// What every client takes as a tool's name, with room for a number.
const MAX_NAME: usize = 60;

/// Each declaration by the name of its tool.
pub type Offered = indexmap::IndexMap<String, Declaration>;

pub struct Catalogue {
    is_fixed: bool,
    known: ArcSwapOption<Offered>,
}

impl Catalogue {
    pub fn new(declarations: Option<Vec<Declaration>>) -> Self {
        Self { is_fixed: declarations.is_some(), known: declarations.map(name_tools).map(Arc::new).into() }
    }

    /// Asks the callee again, and falls back on its last answer.
    pub async fn refresh(&self, caller: &Caller, callee: &str) -> Result<Arc<Offered>, String> {
        let asked = if self.is_fixed { Ok(()) } else { self.ask(caller, callee).await };
        let asked = asked.inspect_err(|cause| tracing::warn!("{cause}"));
        self.known.load_full().ok_or_else(|| asked.err().unwrap_or_default())
    }

    pub async fn capability_behind(&self, tool: &str, caller: &Caller, callee: &str) -> Result<Option<String>, String> {
        let find = |offered: Arc<Offered>| offered.get(tool).map(|declared| declared.name.clone());
        match self.known.load_full().and_then(find) {
            None => self.refresh(caller, callee).await.map(find),
            found => Ok(found),
        }
    }

    async fn ask(&self, caller: &Caller, callee: &str) -> Result<(), String> {
        let silence = || {
            caller.trouble().unwrap_or_else(|| {
                "it didn't reply. If it may be off, or speaks only plain HCP, give this server --declarations".into()
            })
        };
        let offer = timeout(PATIENCE, caller.capabilities(callee)).await.map_err(|_| silence());
        let declarations = offer
            .and_then(|offer| offer.map_err(|fault| fault.to_string()))
            .and_then(|offer| offer.capabilities.iter().map(Declaration::from_json).collect())
            .map_err(|cause| format!("the capabilities of `{callee}` aren't known: {cause}"))?;
        self.known.store(Some(name_tools(declarations).into()));
        Ok(())
    }
}

/// A tool has its capability's name, as far as that is a name that clients take, and is free.
fn name_tools(declarations: Vec<Declaration>) -> Offered {
    let mut offered = Offered::new();
    for declared in declarations {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let stem: String = declared.name.chars().map(plain).take(MAX_NAME).collect();
        let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}_{number}")));
        let name = names.find(|name| !["", PREVIEW, STATUS, ABORT].contains(&&**name) && !offered.contains_key(name));
        offered.extend(name.map(|name| (name, declared)));
    }
    offered
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_capability_takes_the_place_of_another_tool() {
        let declare = |name| {
            let safety =
                json!({"risk_ceiling": "R1", "requires_human_approval": false, "involves_physical_resources": false});
            Declaration::from_json(&json!({"capability": {
                "name": name, "version": "1.0.0", "description": "", "input_schema": {}, "output_schema": {}, "safety": safety,
            }}))
        };
        let offered = name_tools(["x-ray", "abort", "a b", "a.b"].map(|name| declare(name).unwrap()).into());
        assert_eq!(offered.keys().collect::<Vec<_>>(), ["x-ray", "abort_2", "a_b", "a_b_2"]);
    }
}
