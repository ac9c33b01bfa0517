//! `labharness backup` and `labharness restore`.

use std::path::Path;

use anyhow::ensure;
use serde_json::json;

use super::operator;
use super::output::Output;
use crate::console::{Peer, Request};
use crate::daemon::custody::Custody;
use crate::daemon::journal::Journal;
use crate::daemon::{backup, check};
use crate::site::Files;
use crate::store::dump::Dump;
use crate::store::{Sealer, Store};

pub fn backup(folder: &Path, file: &Path, output: Output) -> anyhow::Result<()> {
    let custody = Custody::seize(folder)?;
    let state = &custody.state;
    ensure!(state.store().exists(), "the site {} has stored nothing yet, or you may not read it", folder.display());
    let callee = state.last_good_site()?.config.callee.to_string();
    if custody.is_sole() {
        let sealer = check::sealer(&state.last_good_site()?).unwrap_or_default();
        state.check_owner()?;
        let store = Store::open(&state.store(), sealer)?;
        Journal::open(state, Sealer::default())?.note("backed_up", &Peer::current().name, None, json!({}))?;
        backup::write(state, callee, file, |after| Ok(store.page(after)?))?;
    } else {
        let page = |after: &str| operator::ask(folder, &Request::Records { after: after.into() });
        backup::write(state, callee, file, |after| Ok(serde_json::from_value(page(after)?)?))?;
    }
    output
        .done(&format!("wrote {}. It holds neither the site's own files nor its keys; copy those too", file.display()))
}

pub fn restore(folder: &Path, file: &Path, output: Output) -> anyhow::Result<()> {
    let callee = check::load_for_safety(Files::in_folder(folder))?.config.callee;
    let (custody, dump) = (Custody::take(folder)?, Dump::check(file)?);
    custody.state.check_owner()?;
    ensure!(
        dump.callee == callee.as_str(),
        "{} is a backup of `{}`, and this site is `{callee}`; check --site, or change its `callee`",
        file.display(),
        dump.callee
    );
    let old = backup::restore(&custody, &dump, &Peer::current().name)?;
    let old = old.map(|path| format!(". The store that it replaces is kept as {}", path.display()));
    output.done(&format!("restored the backup of {:.0}{}", dump.at, old.unwrap_or_default()))
}
