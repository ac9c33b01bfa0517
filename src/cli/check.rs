//! `labharness check`: validates a site, and prints how fast each protection acts.

use std::path::Path;

use serde_json::json;

use super::output::{Output, table};
use crate::console::web;
use crate::daemon::check;
use crate::daemon::custody::StateFolder;
use crate::guard::response;
use crate::site::units::Time;
use crate::{sim, tools};

pub fn run(folder: &Path, output: Output) -> anyhow::Result<()> {
    let loaded = check::load(folder).and_then(|site| web::check(&site).and_then(|()| sim::check(&site)).map(|()| site));
    let site = match loaded.and_then(|site| check::all_secrets(&site).and(tools::check(&site)).map(|()| site)) {
        Ok(site) => site,
        Err(error) if output.is_json => {
            output.report(
                &json!({"ok": false, "file": error.file, "line": error.line, "message": error.message}),
                String::new,
            )?;
            return Err(error.into());
        }
        Err(error) => return Err(error.into()),
    };
    let (bounds, locked) = (response::bounds(&site), StateFolder::of(folder).locked_hazards(&site));
    output.report(&json!({"ok": true, "simulated": site.is_simulated(), "response_bounds": bounds, "locked": locked}), || {
        let time = |ms: u128| Time::millis(ms as u64).to_string();
        let heading = ["Protection", "No frame lost", "One frame lost", "Sensor silent"].map(String::from).to_vec();
        let rows = bounds.iter().map(|it| vec![it.name.clone(), time(it.response_ms), time(it.with_a_lost_frame_ms), time(it.when_silent_ms)]);
        let locks: String = locked.iter().map(|(hazard, reason)| format!("{hazard} is locked: {reason}\n")).collect();
        format!(
            "The site is valid. Instruments: {}. Hazards: {}. Capabilities: {}.\n\nThe longest from a fault to the first safe command:\n{}\n{locks}",
            site.rig.instruments.len(),
            site.profile.hazards.len(),
            site.capabilities.len(),
            table(&std::iter::once(heading).chain(rows).collect::<Vec<_>>()),
        )
    })
}
