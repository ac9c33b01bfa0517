//! `labharness capabilities`: shows and exports what a site declares, or what a callee says that it does.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use serde_json::json;

use super::output::{Output, inline, table};
use super::remote::Remote;
use super::{DEFAULT_SITE, skill_file};
use crate::caller::Offer;
use crate::daemon::check;
use crate::gate;
use crate::hcp::Declaration;
use crate::hcp::enquiry::EXTENSIONS;

/// In each exported capability's folder.
pub const DECLARATION_FILE: &str = "capability.json";

#[derive(clap::Args)]
pub struct Args {
    /// Write a folder here for each, with its declaration and a SKILL.md
    #[arg(long, value_name = "DIR")]
    export: Option<PathBuf>,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(site: Option<&Path>, Args { export, remote }: Args, output: Output) -> anyhow::Result<()> {
    let offer = if remote.is_named() {
        remote.run(site, async |line| Ok(line.caller.capabilities(line.callee()?).await?))?
    } else {
        of_site(site.unwrap_or(DEFAULT_SITE.as_ref()))?
    };
    let declarations: Result<Vec<_>, _> = offer.capabilities.iter().map(Declaration::from_json).collect();
    let declarations = declarations.map_err(|fault| anyhow!("the callee's declaration isn't HCP's: {fault}"))?;
    let Some(folder) = export else {
        return output.report(&offer, || describe(&offer.callee, &declarations));
    };
    let written = write(&folder, &offer, &declarations)?;
    output.report(&json!({"exported": written}), || match written.is_empty() {
        true => describe(&offer.callee, &[]),
        false => written.iter().map(|folder| format!("Wrote {folder}\n")).collect(),
    })
}

fn of_site(folder: &Path) -> anyhow::Result<Offer> {
    let site = check::load(folder)?;
    Ok(Offer {
        callee: site.config.callee.to_string(),
        extensions: EXTENSIONS.map(Into::into).into(),
        capabilities: gate::declare(&site).iter().map(Declaration::to_json).collect(),
    })
}

fn describe(callee: &str, declarations: &[Declaration]) -> String {
    let describe = |declared: &Declaration| {
        let skills = declared.skills.iter().map(|skill| {
            let params: Vec<_> = skill.params.iter().map(|(name, param)| skill_file::parameter(name, param)).collect();
            vec![inline(&skill.name), inline(&params.join("; "))]
        });
        let title = inline(&format!("{} {}, at {callee}", declared.name, declared.version));
        format!("{title}\n{}\n{}\n{}", inline(&declared.description), declared.terms(), table(&Vec::from_iter(skills)))
    };
    match declarations {
        [] => format!("{} offers no capability", inline(callee)),
        all => all.iter().map(describe).collect::<Vec<_>>().join("\n"),
    }
}

/// Gives the folders.
fn write(folder: &Path, offer: &Offer, declarations: &[Declaration]) -> anyhow::Result<Vec<String>> {
    let mut by_name = BTreeMap::new();
    for (declared, published) in declarations.iter().zip(&offer.capabilities) {
        if let Some((other, _)) = by_name.insert(skill_file::name(&declared.name), (declared, published)) {
            bail!("`{}` and `{}` would be skills of the same name; rename one", other.name, declared.name);
        }
    }
    let write = |(name, (declared, published))| {
        let folder = folder.join(name);
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join(DECLARATION_FILE), format!("{published:#}\n")))
            .and_then(|()| fs::write(folder.join("SKILL.md"), skill_file::render(&offer.callee, declared)))
            .with_context(|| format!("can't write to {}", folder.display()))?;
        Ok(folder.display().to_string())
    };
    by_name.into_iter().map(write).collect()
}
