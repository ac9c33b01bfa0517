//! What a site simulates: an example rig, the instruments that its own files describe, or both.

use fastrand::Rng;
use indexmap::IndexMap;

use super::bench::Bench;
use super::described::Described;
use super::line::Cable;
use super::rig::{Measure, Rig};
use super::{furnace_rig, iv_rig, wet_rig};
use crate::site::bus::Endpoint;
use crate::site::config::Config;
use crate::site::{self, Files, MAIN_FILE, Site};

/// The number is the seed, which also decides what a goal has to find out.
type Build = fn(&mut Rng, u64) -> Box<dyn Rig>;
pub(super) const RIGS: [(&str, Build); 3] = [
    ("cvd-furnace", |seeds, seed| Box::new(furnace_rig::FurnaceRig::new(seeds).varied_by(seed))),
    ("wet-bench", |seeds, seed| Box::new(wet_rig::WetRig::new(seeds).varied_by(seed))),
    ("iv-bench", |seeds, _| Box::new(iv_rig::IvRig::new(seeds))),
];

/// Whether the program itself has simulators for this example rig.
pub fn is_built_in(rig: &str) -> bool {
    RIGS.iter().any(|(name, _)| *name == rig)
}

/// A site's simulators, before they have ports.
pub struct Setup {
    pub(super) bench: Bench,
    pub(super) cables: &'static [Cable],
}

impl Setup {
    /// A real site's are those that it describes, in real time.
    pub fn load(files: &mut Files) -> Result<Self, site::Error> {
        let (config, place): (Config, _) = files.parse(MAIN_FILE)?;
        config.check(&place)?;
        let (example, speed, seed) = config.simulation.map_or((None, 1.0, 0), |it| (it.rig, it.speed, it.seed));
        let mut seeds = Rng::with_seed(seed);
        let built_in: IndexMap<_, _> = RIGS.iter().map(|(name, build)| ((*name).to_owned(), build)).collect();
        let build = example.map(|name| place.key("simulation").key("rig").find("built-in rig", &built_in, &name));
        let example = build.transpose()?.map(|build| build(&mut seeds, seed));
        let luck = seeds.fork();
        let rig = match example {
            Some(rig) if config.files.simulators.is_empty() => rig,
            example => Box::new(Described::load(files, &config.files.simulators, example, seeds)?),
        };
        Ok(Self { cables: rig.cables(), bench: Bench::new(rig, speed, luck) })
    }

    /// The baud rate of each line, by its name.
    pub fn lines(&self) -> IndexMap<String, u32> {
        self.cables.iter().map(|cable| (cable.name.into(), cable.baud)).collect()
    }

    /// Every name in the state or the log.
    pub fn measures(&mut self) -> IndexMap<String, Measure> {
        self.bench.measures()
    }

    pub fn is_in_state(&mut self, name: &str) -> bool {
        self.bench.state().contains_key(name)
    }

    /// Tries out a forced reading.
    pub fn check_forcing(&mut self, channel: &str, value: Option<f64>) -> Result<(), String> {
        self.bench.force(channel, value).map_err(|refusal| refusal.to_string())
    }

    /// Tries out a fault.
    pub fn check_fault(&mut self, name: &str, value: Option<f64>) -> Result<(), String> {
        self.bench.set_fault(name, true, value).map_err(|refusal| refusal.to_string())
    }
}

/// Checks the simulators that a site describes, and that one of them is at the far end of each simulated bus.
pub fn check(site: &Site) -> Result<(), site::Error> {
    if site.config.files.simulators.is_empty() {
        return Ok(());
    }
    let mut files = Files::from_texts(site.files.root(), site.files.texts().clone());
    let lines = Setup::load(&mut files)?.lines();
    let (_, place): (toml::Table, _) = files.parse(&site.config.files.rig)?;
    for (name, bus) in site.rig.buses.iter().filter(|(_, bus)| bus.endpoint.is_simulated()) {
        let Endpoint::Serial(port) = &bus.endpoint else { continue };
        let (line, place) = (port.file_name().unwrap_or_default().to_string_lossy(), place.key("buses").key(name));
        let baud = *place.key("port").find("simulated line", &lines, &line)?;
        let mismatch = format_args!("this bus runs at {} baud, and its simulated line at {baud}; change one", bus.baud);
        place.require(bus.baud == baud, mismatch)?;
    }
    Ok(())
}
