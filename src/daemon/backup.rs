//! Copies a site's data to a dump, and back.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::json;

use super::clock::Clock;
use super::custody::{Custody, StateFolder};
use super::journal::Journal;
use super::retention::BLIND_UNTIL;
use super::salvage::SALVAGED;
use crate::session::{BRIEFS, PROGRESS};
use crate::store::dump::{Dump, Line, Writer};
use crate::store::{self, Sealer, audit};
use crate::{files, owner};

/// Live tasks will have moved on by the time of a restore, and resuming one from here could repeat a dose.
const LEFT_OUT: [&str; 3] = [BRIEFS, PROGRESS, SALVAGED];

/// `page` gives some of the store's records after a key. The dump appears whole or not at all.
pub fn write(
    state: &StateFolder,
    callee: String,
    path: &Path,
    mut page: impl FnMut(&str) -> anyhow::Result<Vec<Line>>,
) -> anyhow::Result<()> {
    ensure!(!owner::as_caller(|| path.exists()), "{} exists already; choose another name", path.display());
    let unwritable = || format!("can't write {}; check its folder, and the free space there", path.display());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let draft = owner::as_caller(|| tempfile::NamedTempFile::new_in(folder)).with_context(unwritable)?;
    let mut dump = Writer::begin(BufWriter::new(draft.as_file()), callee).with_context(unwritable)?;
    let mut lines = page("")?;
    while let Some(last) = lines.last().and_then(Line::key) {
        let is_kept = |line: &&Line| line.key().is_some_and(|key| !LEFT_OUT.iter().any(|start| key.starts_with(start)));
        lines.iter().filter(is_kept).try_for_each(|line| dump.line(line)).with_context(unwritable)?;
        lines = page(last)?;
    }
    // Root mustn't follow a link that the daemon's user has made.
    state.check_owner()?;
    let data = data_files(state, &state.path(""), true);
    for file in data.context("can't read the site's state; run this as root or as the daemon's user")? {
        match File::open(&file) {
            // Retention has just deleted it.
            Err(fault) if fault.kind() == io::ErrorKind::NotFound => {}
            opened => {
                let opened = opened.with_context(|| format!("can't read {}", file.display()))?;
                dump.file(file.strip_prefix(state.path(""))?, opened).with_context(unwritable)?;
            }
        }
    }
    dump.end().and_then(|out| out.into_inner()?.sync_all()).with_context(unwritable)?;
    owner::as_caller(|| {
        draft.persist_noclobber(path).map_err(io::Error::from).and_then(|_| files::sync_folder_of(path))
    })
    .with_context(unwritable)
}

/// The data in `folder`, which is laid out as `state` is. The audit log comes last, so that it knows of every session
/// in a dump.
fn data_files(state: &StateFolder, folder: &Path, has_log: bool) -> io::Result<Vec<PathBuf>> {
    let within = |path: PathBuf| folder.join(path.strip_prefix(state.path("")).unwrap_or(&path));
    let sessions: io::Result<Vec<_>> =
        files::list(&within(state.sessions()))?.iter().map(|it| files::list(it)).collect();
    let (sessions, trips) = (sessions?.concat(), files::list(&within(state.trips()))?);
    let log = if has_log { audit::paths(&within(state.audit_log()))? } else { Vec::new() };
    Ok([sessions, trips, log].concat())
}

/// Makes the dump's store the site's, and adds those of its files that the site lacks. Gives where the old store went.
pub fn restore(custody: &Custody, dump: &Dump, by: &str) -> anyhow::Result<Option<PathBuf>> {
    let (state, unpacked) = (&custody.state, custody.state.path("restoring"));
    let now = Clock::new(false).now();
    ensure!(now.at >= dump.at, "the backup is of {:.0}, later than this box's clock; set the clock first", dump.at);
    custody.prepare();
    dump.unpack(&unpacked)?;
    // Whatever was sent until now may have run on the box that is being replaced.
    let draft = dump.draft_store(&state.store(), vec![Line::Record { key: BLIND_UNTIL.into(), value: json!(now) }])?;

    let adopt = || {
        // Two audit logs can't be merged, and the site's own is the later.
        for file in data_files(state, &unpacked, !state.audit_log().exists())? {
            let home = state.path("").join(file.strip_prefix(&unpacked).unwrap_or(&file));
            if !home.exists() {
                home.parent()
                    .filter(|folder| !folder.exists())
                    .into_iter()
                    .try_for_each(files::create_private_folder)?;
                fs::rename(&file, home)?;
            }
        }
        fs::remove_dir_all(&unpacked)?;
        io::Result::Ok(nix::unistd::syncfs(File::open(state.path(""))?)?)
    };
    adopt().context("can't put the dump's files in place")?;
    let old = state.store().exists().then(|| store::set_aside(&state.store(), "replaced")).transpose()?;
    fs::rename(draft, state.store())
        .and_then(|()| files::sync_folder_of(&state.store()))
        .context("can't put the store in place")?;
    Journal::open(state, Sealer::default())?.note("restored", by, None, json!({"backup_of": dump.at}))?;
    Ok(old)
}
