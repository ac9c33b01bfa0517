//! Loads a site and cross-checks it, touching no device.

use std::path::Path;
use std::sync::Arc;

use crate::agent::Menu;
use crate::broker::Address;
use crate::rules::coverage;
use crate::site::driver::Driver;
use crate::site::{Error, Files, Site};
use crate::store::{self, Sealer};
use crate::telemetry::Routes;
use crate::{instrument, procedure};

pub fn load(folder: &Path) -> Result<Site, Error> {
    let site = load_for_safety(Files::in_folder(folder))?;
    procedure::check_skills(&site)?;
    for capability in site.capabilities.values() {
        Menu::of(&site, capability)
            .check()
            .map_err(|(index, why)| capability.place.key("examples").key(index).error(why))?;
    }
    site.rig.drivers().try_for_each(driver)?;
    Ok(site)
}

/// For commands that can do without a site.
pub fn load_if_any(folder: &Path) -> Result<Option<Site>, Error> {
    folder.join(crate::site::MAIN_FILE).exists().then(|| load(folder)).transpose()
}

/// Runs a driver's examples.
pub fn driver(driver: &Arc<Driver>) -> Result<(), Error> {
    instrument::examples::check(driver)
        .map_err(|(index, why)| driver.place.key("examples").key(index).error(format_args!("in this example, {why}")))
}

/// Checks only what the guard relies on.
pub fn load_for_safety(files: Files) -> Result<Site, Error> {
    let site = Site::load(files)?;
    coverage::check(&site).map(|()| site)
}

/// What is in the files that a site keeps apart from its configuration.
pub struct Secrets {
    pub sealer: Sealer,
    pub broker: Option<Address>,
}

/// Also checks those of the monitoring, which a daemon can start without.
pub fn all_secrets(site: &Site) -> Result<Secrets, Error> {
    Routes::load(site).faults.into_iter().next().map_or_else(|| secrets(site), |(_, fault)| Err(fault))
}

pub fn secrets(site: &Site) -> Result<Secrets, Error> {
    let broker = site.config.broker.as_ref().map(|broker| Address::load(broker, site.files.root())).transpose();
    Ok(Secrets { sealer: sealer(site)?, broker: site.place.key("broker").check(broker)? })
}

pub fn sealer(site: &Site) -> Result<Sealer, Error> {
    let Some(name) = &site.config.data_key_file else { return Ok(Sealer::default()) };
    let key = store::read_key(&site.path(name)).map_err(|fault| format!("can't use {}: {fault}", name.display()));
    site.place.key("data_key_file").check(key).map(|key| Sealer::new(&key))
}
