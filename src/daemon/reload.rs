//! Decides whether the daemon may give way to a new one, which is how it takes up an edited site.
//!
//! The clerk has the last word, and takes no command after a yes, so no task can start in between.

use std::path::Path;

use super::check;
use crate::guard::Activity;
use crate::tools;

/// Who starts the next daemon.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handover {
    /// This process, as the same version that has checked the site.
    Reload,
    /// systemd, with the installed version, unit and credentials.
    Restart,
}

impl Handover {
    /// Whether the next daemon would start, and with the site as it is now.
    pub fn check(self, folder: &Path) -> Result<(), String> {
        if self == Self::Restart && std::env::var_os("NOTIFY_SOCKET").is_none() {
            return Err(refusal("systemd isn't running this daemon, so nothing would start it again"));
        }
        check::load(folder).and_then(|site| check::all_secrets(&site).and(tools::check(&site))).map_err(refusal)
    }
}

pub fn check_idle(live_tasks: usize, guard: Activity) -> Result<(), String> {
    let busy = match (live_tasks, guard) {
        (0, Activity::Watching) => return Ok(()),
        (0, Activity::MakingSafe) => "the rig is being made safe".into(),
        (0, Activity::ComingToRest) => "the rig is still cooling or purging".into(),
        (1, _) => "a task is live".into(),
        (count, _) => format!("{count} tasks are live"),
    };
    Err(refusal(format!("{busy}; try again once `labharness status` shows no task, and the guard watching")))
}

pub fn refusal(cause: impl std::fmt::Display) -> String {
    format!("not reloaded: {cause}")
}
