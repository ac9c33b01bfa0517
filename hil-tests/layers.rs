//! Holds the code to the map in `docs/architecture.md`: each module uses what its row names, and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Any module may use these.
const COMMON: [&str; 2] = ["hcp", "site"];

#[test]
fn every_module_uses_what_the_map_says_and_no_more() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (map, mut found) = (map(&fs::read_to_string(root.join("docs/architecture.md")).unwrap()), BTreeMap::new());
    for path in sources(&root.join("src")) {
        let place = path.strip_prefix(root.join("src")).unwrap().with_extension("");
        let place: Vec<_> = place.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod").collect();
        if !["lib", "main", "mutation"].contains(&place[0]) {
            let mut used = uses(&fs::read_to_string(&path).unwrap(), place.len());
            used.retain(|used| used != place[0] && !COMMON.contains(&used.as_str()));
            found.entry(place[0].to_owned()).or_insert_with(BTreeSet::new).extend(used);
        }
    }
    assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(map.keys()), "the modules in src/, and those in the map");
    for (module, allowed) in map.iter().filter_map(|(module, allowed)| Some((module, allowed.as_ref()?))) {
        assert_eq!(&found[module], allowed, "what `{module}` uses, and what the map says");
    }
}

#[test]
fn a_use_is_found_however_it_is_written() {
    let code = "use crate::{guard::{Guard, thread}, store}; // crate::remark\nuse super::super::sim;\nuse super::near;\n\
                fn f() { crate::broker::serve() }\n#[cfg(test)]\nmod tests { use crate::model; }";
    assert_eq!(Vec::from_iter(uses(code, 2)), ["broker", "guard", "sim", "store"]);
}

/// What each module may use, or `None` for all.
fn map(page: &str) -> BTreeMap<String, Option<BTreeSet<String>>> {
    let rows = page.lines().skip_while(|line| !line.starts_with("| In `src/`")).skip(2);
    let names = |cell: &str| cell.split('`').skip(1).step_by(2).map(String::from).collect::<BTreeSet<_>>();
    let row = |line: &str| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let allowed = (cells[3] != "all").then(|| names(cells[3]));
        names(cells[1]).into_iter().map(move |module| (module, allowed.clone()))
    };
    rows.take_while(|line| line.starts_with('|')).flat_map(row).collect()
}

/// Every file that goes into the product.
fn sources(folder: &Path) -> Vec<PathBuf> {
    let is_for_tests =
        |path: &PathBuf| ["tests", "simulation", "fuzzing"].map(|it| Some(it.as_ref())).contains(&path.file_stem());
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| !is_for_tests(path));
    let within = |path: PathBuf| if path.is_dir() { sources(&path) } else { vec![path] };
    entries.flat_map(within).filter(|path| path.extension().is_some_and(|end| end == "rs")).collect()
}

/// The top-level modules that a module at this depth names, outside its comments and tests.
fn uses(code: &str, depth: usize) -> BTreeSet<String> {
    let pattern = |text: &str| Regex::new(text).unwrap();
    let code = pattern(r"#\[cfg\(test\)\]\s+(pub\S* )?mod \w+ \{").split(code).next().unwrap();
    let code = pattern(r"(?m)(^|\s)//.*").replace_all(code, "");
    let roots = pattern(&format!(r"(?:\bcrate::|(?:\bsuper::){{{depth}}})(\w+|\{{[^;]*\}})"));
    let (inner, first) = (pattern(r"::\{[^{}]*\}"), pattern(r"(?:^|[{,])\s*(\w+)"));
    let heads = |paths: &str| {
        let mut paths = paths.to_owned();
        while inner.is_match(&paths) {
            paths = inner.replace_all(&paths, "").into();
        }
        first.captures_iter(&paths).map(|found| found[1].to_owned()).collect::<Vec<_>>()
    };
    roots.captures_iter(&code).flat_map(|found| heads(&found[1])).collect()
}
