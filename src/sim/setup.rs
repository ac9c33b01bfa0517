//! What a site simulates: an example rig, the instruments that its own files describe, or both.

use fastrand::Rng;
use indexmap::IndexMap;

use super::bench::Bench;
use super::described::Described;
use super::line::Cable;
use super::rig::{Measure, Rig};
use super::{furnace_rig, iv_rig, wet_rig};
use crate::site::bus::{Bus, Endpoint};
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
    /// They come first. A lab can't change their baud rates.
    built_in_lines: usize,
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
        let (luck, built_in_lines) = (seeds.fork(), example.as_ref().map_or(0, |rig| rig.cables().len()));
        let rig = match example {
            Some(rig) if config.files.simulators.is_empty() => rig,
            example => Box::new(Described::load(files, &config.files.simulators, example, seeds)?),
        };
        Ok(Self { cables: rig.cables(), bench: Bench::new(rig, speed, luck), built_in_lines })
    }

    /// The line that stands in for a bus, and its baud rate. It has the name of a simulated port, or else of the bus.
    pub fn line_of(&self, name: &str, bus: &Bus) -> Result<(String, u32), String> {
        let name = match &bus.endpoint {
            Endpoint::Serial(port) if bus.endpoint.is_simulated() => {
                port.file_name().unwrap_or_default().to_string_lossy()
            }
            _ => name.into(),
        };
        let lines = self.cables.iter().enumerate().map(|(index, it)| (it.name.to_owned(), (index, it.baud))).collect();
        let &(index, baud) = site::lookup("simulated line", &lines, &name)?;
        if index >= self.built_in_lines && bus.endpoint.is_serial() && bus.baud != baud {
            return Err(format!("this bus runs at {} baud, and its simulated line at {baud}; change one", bus.baud));
        }
        Ok((name.into(), baud))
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
    let has_example = site.config.simulation.as_ref().is_some_and(|simulation| simulation.rig.is_some());
    if has_example && site.config.files.simulators.is_empty() {
        return Ok(());
    }
    let mut files = Files::from_texts(site.files.root(), site.files.texts().clone());
    let setup = Setup::load(&mut files)?;
    let (_, place): (toml::Table, _) = files.parse(&site.config.files.rig)?;
    let mut simulated = site.rig.buses.iter().filter(|(_, bus)| bus.endpoint.is_simulated());
    simulated.try_for_each(|(name, bus)| place.key("buses").key(name).check(setup.line_of(name, bus).map(drop)))
}
