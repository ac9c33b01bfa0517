//! The example rigs that are built into the program, as the files of a new site.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use include_dir::{Dir, include_dir};

use super::MAIN_FILE;
use super::bus::SIMULATED_PORTS;
use super::web::DEFAULT_LISTEN;
use crate::hcp::PeerId;

static RIGS: Dir = include_dir!("$CARGO_MANIFEST_DIR/rigs");
static INSTRUMENTS: Dir = include_dir!("$CARGO_MANIFEST_DIR/instruments");
static PROFILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/safety-profiles");

/// The rig that `labharness demo` runs.
pub const DEMO_RIG: &str = "cvd-furnace";
/// An example rig has this file unless its simulators are built in.
const SIMULATORS_FILE: &str = "simulators.toml";
pub const DATA_KEY_FILE: &str = "data.key";
pub const PASSWORD_FILE: &str = "broker.password";

/// What differs from one new site to the next.
pub struct Choices {
    pub rig: String,
    pub callee: PeerId,
    /// For a simulated site.
    pub speed: Option<f64>,
    /// Without its password, which goes in [`PASSWORD_FILE`].
    pub broker_url: Option<String>,
    /// Each with its broker user.
    pub callers: Vec<(PeerId, String)>,
}

pub fn rig_names() -> impl Iterator<Item = &'static str> {
    RIGS.dirs().filter_map(|rig| rig.path().to_str())
}

/// The files of `instruments/`, by name.
pub fn drivers() -> impl Iterator<Item = (String, Arc<str>)> {
    INSTRUMENTS
        .files()
        .map(|file| (format!("instruments/{}", file.path().display()), file.contents_utf8().unwrap_or_default().into()))
}

/// The site's files by name, apart from its secrets.
pub fn texts(choices: &Choices) -> Result<BTreeMap<String, Arc<str>>, String> {
    let rig = RIGS.get_dir(&choices.rig).filter(|_| rig_names().any(|name| name == choices.rig)).ok_or_else(|| {
        format!("there is no example rig `{}`; use one of: {}", choices.rig, rig_names().collect::<Vec<_>>().join(", "))
    })?;
    let named = |folder: &str, file: &'static include_dir::File| {
        let name = file.path().strip_prefix(&choices.rig).unwrap_or(file.path());
        (format!("{folder}{}", name.display()), file.contents_utf8().unwrap_or_default())
    };
    let own = rig.files().chain(rig.dirs().flat_map(Dir::files)).map(|file| named("", file));
    let profiles = ["hazards", &choices.rig].map(|name| PROFILES.get_file(format!("{name}.toml")));
    let profiles = profiles.into_iter().flatten().map(|file| named("safety-profiles/", file));
    let ports = if choices.speed.is_some() { SIMULATED_PORTS } else { "/dev/serial/by-id/EDIT-ME-" };
    let files = own.chain(profiles).map(|(name, text)| (name, text.replace(SIMULATED_PORTS, ports).into()));
    Ok(files.chain(drivers()).chain([(MAIN_FILE.into(), main_file(choices).into())]).collect())
}

/// An example rig as it ships, in no folder.
pub fn site_of(rig: &str) -> Result<super::Site, super::Error> {
    let choices =
        Choices { rig: rig.into(), callee: PeerId::local(), speed: None, broker_url: None, callers: Vec::new() };
    super::Site::load(super::Files::from_texts(rig.as_ref(), texts(&choices).unwrap_or_default()))
}

fn main_file(Choices { rig, callee, speed, broker_url, callers }: &Choices) -> String {
    let quoted = |text: &str| toml::Value::from(text).to_string();
    let mut text = format!(
        "# docs/site.md explains every key. After a change, run `labharness check`.\n\n\
         callee = \"{callee}\"\n\
         # Who may approve, resume and reset, besides root and the daemon's own user.\n\
         operators = []\n\
         data_key_file = \"{DATA_KEY_FILE}\"\n\n\
         [files]\n\
         rig = \"rig.toml\"\n\
         profile = \"safety-profiles/{rig}.toml\"\n\
         catalogue = [\"safety-profiles/hazards.toml\"]\n\
         skills = [\"skills.toml\"]\n"
    );
    let is_described = RIGS.contains(format!("{rig}/{SIMULATORS_FILE}"));
    if is_described {
        text += &format!("simulators = [\"{SIMULATORS_FILE}\"]\n");
    }
    let mut table = |header: &str, body: String| _ = write!(text, "\n[{header}]\n{body}\n");
    if let Some(url) = broker_url {
        table("broker", format!("url = {}\npassword_file = \"{PASSWORD_FILE}\"", quoted(url)));
    }
    if let Some(speed) = speed {
        let built_in = if is_described { String::new() } else { format!("rig = \"{rig}\"\n") };
        table("simulation", format!("{built_in}speed = {speed:?}\nconfirms_loading = true"));
    }
    let advice = "# The web console. Add its accounts with `labharness user add NAME`; docs/console.md says more.";
    table("web", format!("{advice}\nlisten = \"{DEFAULT_LISTEN}\""));
    let rights = format!(
        "capabilities = [\"*\"]\nmax_risk = \"{}\"\nmax_duration = \"72 h\"",
        if speed.is_some() { "R5" } else { "R4" }
    );
    for (id, user) in callers {
        table(&format!("callers.{id}"), format!("broker_user = {}\n{rights}", quoted(user)));
    }
    table("callers.local", format!("# Tasks that operators submit on this box.\n{rights}"));
    text
}

/// An example rig for real ports, with these files added or put in place of its own.
#[cfg(any(test, fuzzing))]
pub fn rig_with(rig: &str, files: &[(&str, &str)]) -> Result<super::Site, super::Error> {
    let mut texts = texts_of(rig);
    texts.extend(files.iter().map(|(name, text)| ((*name).into(), (*text).into())));
    super::Site::load(super::Files::from_texts("no-such-folder".as_ref(), texts))
}

#[cfg(any(test, fuzzing))]
pub fn texts_of(rig: &str) -> BTreeMap<String, Arc<str>> {
    let (callee, broker_url) = ("box".parse().unwrap(), Some("amqp://box@localhost/lab".into()));
    texts(&Choices { rig: rig.into(), callee, speed: None, broker_url, callers: Vec::new() }).unwrap()
}

#[cfg(test)]
pub use self::for_tests::*;

#[cfg(test)]
mod for_tests {
    use super::*;
    use crate::site::{Error, Files, Site};

    pub const PROFILE: &str = "safety-profiles/cvd-furnace.toml";

    pub fn site(speed: f64) -> Site {
        load(speed, &[]).unwrap()
    }

    pub fn edited(file: &str, from: &str, to: &str) -> Result<Site, Error> {
        load(1.0, &[(file, from, to)])
    }

    /// The simulated demo rig, with the callers `alpha` and `beta`, after some replacements in its files.
    pub fn load(speed: f64, edits: &[(&str, &str, &str)]) -> Result<Site, Error> {
        simulated(DEMO_RIG, speed, edits)
    }

    pub fn simulated(rig: &str, speed: f64, edits: &[(&str, &str, &str)]) -> Result<Site, Error> {
        let callers = ["alpha", "beta"].map(|id| (id.parse().unwrap(), format!("{id}-user"))).into();
        let choices =
            Choices { rig: rig.into(), callee: "box".parse().unwrap(), speed: Some(speed), broker_url: None, callers };
        let mut texts = texts(&choices).unwrap();
        for (file, from, to) in edits {
            assert!(texts[*file].contains(from), "{file} lacks {from}");
            texts.insert((*file).into(), texts[*file].replacen(from, to, 1).into());
        }
        Site::load(Files::from_texts("site".as_ref(), texts))
    }
}
