//! The site under test, and the scratch site that runs in its place.
//!
//! The scratch site's main file and buses are built afresh from a few harmless keys. Nothing else is carried over, so
//! a setting that could reach a port, a host or a person is left behind even if this file has never heard of it.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Component, Path};

use anyhow::Context;
use tempfile::TempDir;
use toml::{Table, Value, toml};

use super::outcome::Problem;
use super::written;
use crate::daemon::check;
use crate::sim::{self, Setup};
use crate::site::bus::{Endpoint, SIMULATED_PORTS};
use crate::site::config::MAX_SPEED;
use crate::site::example::{self, DATA_KEY_FILE};
use crate::site::{Error, Files, MAIN_FILE, Place, Site};
use crate::store;

const KEPT_SETTINGS: [&str; 6] = ["callee", "files", "limits", "agent", "clock_has_battery", "delegates"];
const KEPT_LINE_SETTINGS: [&str; 3] = ["format", "gap", "settle"];

pub struct Subject {
    /// For the report.
    pub name: String,
    pub site: Site,
    /// The site's files, and then its simulators' too.
    files: Files,
    main: Table,
    rig: (Table, Place),
}

impl Subject {
    /// The site that was asked for, or the one that holds the scenario, or the example that it names, or the default.
    pub fn choose(asked: Option<&Path>, default: &Path, file: &written::File, place: &Place) -> Result<Self, Error> {
        let examples = example::rig_names().map(|name| (name.to_owned(), ())).collect();
        file.rig.iter().try_for_each(|rig| place.key("rig").find("example rig", &examples, rig).map(drop))?;
        let whole_path = place.file().canonicalize().unwrap_or_default();
        let home = whole_path.ancestors().skip(1).find(|folder| folder.join(MAIN_FILE).exists());
        let (name, site) = match (asked.or(home), &file.rig) {
            (None, Some(rig)) => (format!("the example {rig}"), example::site_of(rig)?),
            (None, None) if !default.join(MAIN_FILE).exists() => {
                return Err(place.error("there is no site to test; give --site, or name an example in `rig`"));
            }
            (folder, _) => (folder.unwrap_or(default).display().to_string(), check::load(folder.unwrap_or(default))?),
        };
        let mut files = Files::from_texts(site.files.root(), site.files.texts().clone());
        let (main, rig) = (files.parse(MAIN_FILE)?.0, files.parse(&site.config.files.rig)?);
        Ok(Self { name, site, files, main, rig })
    }

    /// Also puts the scratch site's settings in place of the site's own.
    pub fn simulators(&mut self, file: &written::File, place: &Place) -> Result<Setup, Error> {
        let speed = file.speed.unwrap_or(1.0);
        let is_in_range = (1.0..=MAX_SPEED).contains(&speed);
        place.key("speed").require(is_in_range, format_args!("speed must be from 1 to {MAX_SPEED}"))?;
        let (seed, confirms_loading) = (file.seed, file.confirms_loading.unwrap_or(true));
        let mut simulation = toml! { speed = speed  seed = seed  confirms_loading = confirms_loading };
        let own = self.site.config.simulation.as_ref().and_then(|simulation| simulation.rig.clone());
        let built_in = file.rig.clone().filter(|rig| sim::is_built_in(rig)).or(own);
        simulation.extend(built_in.map(|rig| ("rig".into(), rig.into())));

        let mut main = only(&self.main, &KEPT_SETTINGS);
        main.extend(toml! {
            data_key_file = DATA_KEY_FILE
            simulation = simulation
            callers.local = { capabilities = ["*"], max_risk = "R5", max_duration = "365 d" }
        });
        main.insert("tool_servers".into(), self.absent_tool_servers().into());
        let mut texts = self.files.texts().clone();
        texts.insert(MAIN_FILE.into(), main.to_string().into());
        (self.main, self.files) = (main, Files::from_texts(self.files.root(), texts));
        Setup::load(&mut self.files)
    }

    /// Their tools are still skills, but a call fails.
    fn absent_tool_servers(&self) -> Table {
        let absent = |(name, server): (&String, &Value)| {
            let mut server = only(server.as_table()?, &["tools", "max_data_class"]);
            server.insert("command".into(), "/bin/false".into());
            Some((name.clone(), server.into()))
        };
        self.main.get("tool_servers").and_then(Value::as_table).into_iter().flatten().filter_map(absent).collect()
    }
}

fn only(table: &Table, keys: &[&str]) -> Table {
    keys.iter().filter_map(|key| Some(((*key).into(), table.get(*key)?.clone()))).collect()
}

pub struct Scratch {
    folder: TempDir,
    /// Each stands where a broker would, and never answers.
    dead_ends: Vec<TcpListener>,
}

impl Scratch {
    pub fn write(
        subject: &Subject,
        simulators: &Setup,
        file: &written::File,
        place: &Place,
        keep_in: Option<&Path>,
    ) -> Result<Self, Problem> {
        let parent = keep_in.map_or_else(std::env::temp_dir, Into::into);
        let prefix = format!("hil-{:.40}-", place.file().file_stem().unwrap_or_default().to_string_lossy());
        let folder = fs::create_dir_all(&parent)
            .and_then(|()| {
                tempfile::Builder::new().prefix(&prefix).disable_cleanup(keep_in.is_some()).tempdir_in(&parent)
            })
            .with_context(|| format!("can't make a scratch site in {}", parent.display()))?;
        let mut scratch = Self { folder, dead_ends: Vec::new() };

        let names = local_names(&subject.files);
        let (mut main, mut rig) = (subject.main.clone(), subject.rig.0.clone());
        rig.insert(
            "buses".into(),
            scratch.buses(subject, simulators, &file.unplugged, &place.key("unplugged"))?.into(),
        );
        if main.contains_key("delegates") {
            // Their skills are valid only on a site with a broker.
            let url = format!("amqp://nobody:none@{}/none", scratch.dead_end()?);
            main.extend(toml! { broker.url = url });
        }
        main.get_mut("files").into_iter().for_each(|files| rename(files, &names));
        let instruments = rig.get_mut("instruments").and_then(Value::as_table_mut).into_iter().flatten();
        instruments.filter_map(|(_, it)| it.get_mut("driver")).for_each(|driver| rename(driver, &names));

        let mut texts = subject.files.texts().clone();
        texts.insert(MAIN_FILE.into(), main.to_string().into());
        texts.insert(subject.site.config.files.rig.clone(), rig.to_string().into());
        let save = |(name, text): (&String, &std::sync::Arc<str>)| {
            let path = scratch.path().join(&names[name]);
            fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| fs::write(path, text.as_bytes()))
        };
        texts
            .iter()
            .try_for_each(save)
            .and_then(|()| store::write_new_key(&scratch.path().join(DATA_KEY_FILE)))
            .with_context(|| format!("can't write the scratch site {}", scratch.path().display()))?;
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Gives its address.
    fn dead_end(&mut self) -> anyhow::Result<String> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("can't listen on loopback")?;
        Ok(self.dead_ends.push_mut(listener).local_addr()?.to_string())
    }

    /// Each on its simulated line, whatever carries it in the lab.
    fn buses(
        &mut self,
        subject: &Subject,
        simulators: &Setup,
        unplugged: &[String],
        place: &Place,
    ) -> Result<Table, Problem> {
        let Subject { site, rig: (written, rig_file), .. } = subject;
        unplugged.iter().try_for_each(|name| place.find("bus", &site.rig.buses, name).map(drop))?;
        let mut buses = Table::new();
        for (index, (name, bus)) in site.rig.buses.iter().enumerate() {
            let mut table =
                written["buses"][name].as_table().map(|it| only(it, &KEPT_LINE_SETTINGS)).unwrap_or_default();
            let remedy = |why| {
                let remedy = "A bus with no simulator goes in the scenario's `unplugged`, and docs/hil.md shows how to write one";
                rig_file.key("buses").key(name).error(format_args!("{why}. {remedy}"))
            };
            let (line, baud) = match (&bus.endpoint, unplugged.contains(name)) {
                (Endpoint::Mqtt { .. }, false) => return Err(remedy("MQTT can't be simulated".into()).into()),
                (Endpoint::Mqtt { .. }, true) => {
                    let address = self.dead_end()?;
                    buses.insert(name.clone(), toml! { mqtt = address }.into());
                    continue;
                }
                (_, true) => (format!("unplugged-{index}"), bus.baud),
                (_, false) => simulators.line_of(name, bus).map_err(remedy)?,
            };
            if !bus.endpoint.is_serial() {
                table.insert("format".into(), "8N1".into());
            }
            table.extend([("port".into(), format!("{SIMULATED_PORTS}{line}").into()), ("baud".into(), baud.into())]);
            buses.insert(name.clone(), table.into());
        }
        Ok(buses)
    }
}

/// A name for each file that stays inside the scratch site, and out of the folders that its processes own.
fn local_names(files: &Files) -> BTreeMap<String, String> {
    let local = |(index, name): (usize, &String)| {
        let path = Path::new(name);
        let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
        let is_free = !["sim", "state", "elsewhere"].iter().any(|folder| path.starts_with(folder));
        (name.clone(), if is_inside && is_free { name.clone() } else { format!("elsewhere/{index}.toml") })
    };
    files.texts().keys().enumerate().map(local).collect()
}

fn rename(value: &mut Value, names: &BTreeMap<String, String>) {
    match value {
        Value::String(name) => *name = names.get(name).cloned().unwrap_or_default(),
        Value::Array(all) => all.iter_mut().for_each(|value| rename(value, names)),
        Value::Table(all) => all.iter_mut().for_each(|(_, value)| rename(value, names)),
        _ => {}
    }
}
