//! A site's state folder, and the lock that makes one process at a time answerable for its rig.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use indexmap::IndexMap;
use nix::unistd::Uid;
use serde_json::json;

use super::check;
use crate::files;
use crate::guard::{Guard, Latch, LatchFile, Notice};
use crate::rules::proof;
use crate::site::{Files, Site};

#[derive(Clone)]
pub struct StateFolder {
    site: PathBuf,
}

impl StateFolder {
    pub fn of(site: &Path) -> Self {
        Self { site: site.into() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.site.join("state").join(name)
    }

    pub fn socket(&self) -> PathBuf {
        self.path("control.sock")
    }

    /// It is there from a daemon's start until that one ends as it was asked to.
    pub fn at_work(&self) -> PathBuf {
        self.path("at-work")
    }

    pub fn latch(&self) -> PathBuf {
        self.path("latch")
    }

    pub fn accounts(&self) -> PathBuf {
        self.path("accounts.json")
    }

    pub fn audit_log(&self) -> PathBuf {
        self.path("audit.jsonl")
    }

    pub fn store(&self) -> PathBuf {
        self.path("store")
    }

    pub fn sessions(&self) -> PathBuf {
        self.path("sessions")
    }

    pub fn trips(&self) -> PathBuf {
        self.path("trips")
    }

    /// Stores that have been set aside, and that staff have yet to take away.
    pub fn damaged_stores(&self) -> Vec<PathBuf> {
        let is_damaged =
            |path: &PathBuf| path.extension().is_some_and(|end| end.as_encoded_bytes().starts_with(b"damaged"));
        files::list(&self.path("")).unwrap_or_default().into_iter().filter(is_damaged).collect()
    }

    fn last_good(&self) -> PathBuf {
        self.path("last-good.json")
    }

    /// Files are made for their owner alone, so any that another user made here would lock the daemon out.
    /// Root becomes that owner.
    pub fn check_owner(&self) -> anyhow::Result<()> {
        crate::owner::assume(&self.path("")).context("can't become the user who owns the site's state")?;
        let owner = fs::metadata(self.path("")).map_or(Uid::effective(), |folder| Uid::from_raw(folder.uid()));
        if owner != Uid::effective() {
            bail!("{} belongs to another user; run this with `sudo -u '#{owner}'`", self.path("").display());
        }
        Ok(())
    }

    pub fn has_run(&self) -> bool {
        [self.last_good(), self.audit_log()].iter().any(|path| path.exists())
    }

    /// Keeps the files that the rig is being run from, so that a later edit can't keep it from being made safe.
    pub fn remember(&self, site: &Site) -> anyhow::Result<()> {
        let (path, texts) = (self.last_good(), json!(site.files.texts()).to_string());
        if fs::read(&path).is_ok_and(|kept| kept == texts.as_bytes()) {
            return Ok(());
        }
        files::replace(&path, texts.as_bytes())
            .with_context(|| format!("can't write {}; check the disk", path.display()))
    }

    /// The site as it was when the rig was last run, or else as it is.
    pub fn last_good_site(&self) -> Result<Site, crate::site::Error> {
        let kept =
            fs::read(self.last_good()).ok().and_then(|json| serde_json::from_slice::<BTreeMap<_, _>>(&json).ok());
        let site = kept.and_then(|texts| check::load_for_safety(Files::from_texts(&self.site, texts)).ok());
        site.map_or_else(|| check::load_for_safety(Files::in_folder(&self.site)), Ok)
    }

    /// An unreadable file proves nothing.
    pub fn proofs(&self) -> proof::Records {
        fs::read(self.path("proofs.json")).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    /// `None` withdraws an earlier proof.
    pub fn record_proof(&self, name: &str, record: Option<proof::Record>) -> anyhow::Result<()> {
        let (path, mut records) = (self.path("proofs.json"), self.proofs());
        records.shift_remove(name);
        records.extend(record.map(|record| (name.into(), record)));
        files::replace(&path, &serde_json::to_vec_pretty(&records)?)
            .with_context(|| format!("can't write {}", path.display()))
    }

    pub fn locked_hazards(&self, site: &Site) -> IndexMap<String, String> {
        proof::locked_hazards(site, &self.proofs())
    }
}

pub struct Custody {
    pub state: StateFolder,
    /// Whether its guard reports the frames of each order.
    pub is_traced: bool,
    lock: Option<File>,
}

impl Custody {
    pub fn take(site: &Path) -> anyhow::Result<Self> {
        let custody = Self::seize(site)?;
        if !custody.is_sole() {
            bail!("another labharness is running the site {}; stop it first", site.display());
        }
        Ok(custody)
    }

    /// Goes ahead even if another process holds the lock, for when that one is frozen.
    pub fn seize(site: &Path) -> anyhow::Result<Self> {
        // The folder itself is locked, which works on a full or read-only disk.
        let folder = File::open(site).with_context(|| format!("can't open the site {}", site.display()))?;
        let lock = match folder.try_lock() {
            Ok(()) => Some(folder),
            Err(TryLockError::WouldBlock) => None,
            Err(TryLockError::Error(fault)) => {
                return Err(fault).with_context(|| format!("can't lock {}", site.display()));
            }
        };
        Ok(Self { state: StateFolder::of(site), is_traced: false, lock })
    }

    pub fn is_sole(&self) -> bool {
        self.lock.is_some()
    }

    /// Gives a site that has never run its state folder and latch. If that fails, the guard finds no latch and trips.
    pub fn prepare(&self) -> LatchFile {
        // Whoever we are, the rig must still be made safe.
        let _ = self.state.check_owner();
        let latch = LatchFile::at(self.state.latch());
        if !latch.path().exists() && !self.state.has_run() {
            let _ = fs::create_dir_all(self.state.path(""))
                .and_then(|()| latch.write(&Latch::default()))
                .and_then(|()| files::sync_folder_of(latch.path()));
        }
        latch
    }

    pub fn start_guard(
        &self,
        site: Arc<Site>,
        locked: IndexMap<String, String>,
        notify: impl Fn(Notice) + Send + 'static,
    ) -> anyhow::Result<Guard> {
        Guard::start(site, self.prepare(), locked, self.is_traced, notify).context("can't start the guard's threads")
    }
}
