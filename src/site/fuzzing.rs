//! Loads a shipped rig with arbitrary bytes in place of one file, for the property tests and for `.fuzz/`.
//!
//! An input is a byte that picks the file, and then the file's bytes.

use std::sync::{Arc, LazyLock};

use super::driver::Driver;
use super::{Files, decode, example};

struct Subject {
    /// `None` for a driver, which loads on its own.
    rig: Option<&'static str>,
    file: String,
    text: Arc<str>,
}

static SUBJECTS: LazyLock<Vec<Subject>> = LazyLock::new(|| {
    let drivers = example::drivers().map(|(file, text)| Subject { rig: None, file, text });
    let others = example::rig_names().flat_map(|rig| {
        let own = example::texts_of(rig)
            .into_iter()
            .filter(|(file, _)| !["instruments/", "scenarios/"].iter().any(|it| file.starts_with(it)));
        own.map(move |(file, text)| Subject { rig: Some(rig), file, text })
    });
    drivers.chain(others).filter(|subject| subject.file.ends_with(".toml")).collect()
});

/// Panics only if the loader does, or gives an error that names no file or cause.
pub fn site(input: &[u8]) {
    let Some((subject, bytes)) = input.split_first() else { return };
    let (Subject { rig, file, .. }, text) = (&SUBJECTS[usize::from(*subject) % SUBJECTS.len()], decode(bytes));
    // The loader would read this machine's own file of that name. The rig's folder doesn't exist.
    if text.parse().is_ok_and(|table| names_an_absolute_path(&toml::Value::Table(table))) {
        return;
    }
    let fault = match rig {
        Some(rig) => example::rig_with(rig, &[(file, &text)]).map(|site| drop(site.polled())).err(),
        None => Driver::load(&mut Files::from_texts("".as_ref(), [(file.clone(), text.into())].into()), file).err(),
    };
    if let Some(fault) = fault {
        assert!(!fault.file.as_os_str().is_empty() && !fault.message.is_empty(), "{fault:?}");
    }
}

/// The shipped files, as inputs of [`site`].
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(index, subject): (u8, &Subject)| {
        [&[index], subject.text.replace("/dev/serial/by-id/", "").as_bytes()].concat()
    };
    (0..).zip(SUBJECTS.iter()).map(seed).collect()
}

fn names_an_absolute_path(value: &toml::Value) -> bool {
    match value {
        toml::Value::String(text) => text.starts_with('/'),
        toml::Value::Array(items) => items.iter().any(names_an_absolute_path),
        toml::Value::Table(table) => table.values().any(names_an_absolute_path),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use fastrand::Rng;
    use regex::bytes::Regex;

    use super::*;
    use crate::mutation::mutate;
    use crate::site::{MAIN_FILE, Site};

    const TOKENS: &[&str] = &["[", "]", "{", "}", "\"", "=", ".", "\n", "°", "\u{FEFF}"];
    const NUMBERS: &[&str] = &["0", "-1", "255", "65535", "9223372036854775807", "1e308", "1e-320", "nan", "inf"];
    const TEXTS: &[&str] = &["''", "'{'", "'{value:°}'", "'1e308 kV'", "'0 s'", "'a.b'", "'1 / 0'", "[]", "{}", "true"];

    #[test]
    fn a_shipped_file_with_damaged_bytes_gives_a_site_or_a_placed_error() {
        let mut rng = Rng::with_seed(1);
        for seed in seeds() {
            for _ in 0..2 {
                site(&[&seed[..1], &mutate(&seed[1..], TOKENS, &mut rng)].concat());
            }
        }
    }

    /// Such a file is mostly still TOML, so it reaches the checks behind the parser.
    #[test]
    fn a_shipped_file_with_an_odd_value_gives_a_site_or_a_placed_error() {
        let mut rng = Rng::with_seed(2);
        for (pattern, odd) in [(r"\b\d+(\.\d+)?\b", NUMBERS), (r#""[^"\n]*""#, TEXTS)] {
            let pattern = Regex::new(pattern).unwrap();
            for mut seed in seeds() {
                let spans: Vec<_> =
                    pattern.find_iter(&seed[1..]).map(|found| found.start() + 1..found.end() + 1).collect();
                if let Some(span) = rng.choice(spans) {
                    seed.splice(span, odd[rng.usize(..odd.len())].bytes());
                    site(&seed);
                }
            }
        }
    }

    #[test]
    fn what_is_too_deep_or_too_long_is_refused_quickly() {
        let nested = |open: &str, close: &str| format!("{}1{}", open.repeat(20_000), close.repeat(20_000));
        let step = |step: String| format!("[skills.a]\nsteps = [{step}]");
        for (text, cause) in [
            (format!("a = {}", nested("[", "]")), "recurs"),
            (format!("a = {}", nested("{ a = ", " }")), "recurs"),
            (format!("{} = 1", nested("a.", ".a")), "recurs"),
            (format!("[{}]", nested("a.", ".a")), "recurs"),
            (step(nested("{ steps = [", "] }")), "recurs"),
            (step(format!("{{ hold = '{}' }}", nested("(", ")"))), "500 characters"),
        ] {
            let began = Instant::now();
            let fault = example::rig_with("blank", &[("skills.toml", &text)]).unwrap_err();
            assert!(fault.file.ends_with("skills.toml") && fault.message.contains(cause), "{text:.40}: {fault}");
            assert!(began.elapsed() < Duration::from_secs(10), "{text:.40}");
        }
    }

    #[test]
    fn a_circle_of_calls_behind_thousands_of_skills_is_refused_quickly() {
        let skill = |name: &str, step: &str| format!("skills.{name} = {{ description = 'x', steps = [{step}] }}\n");
        let mut text: String = (0..10_000).map(|n| skill(&format!("s{n}"), "{ hold = '1 s' }")).collect();
        text += &skill("last", "{ call = 'last' }");
        let began = Instant::now();
        let fault = example::rig_with("blank", &[("skills.toml", &text)]).unwrap_err();
        assert!(fault.message.contains("in a circle"), "{fault}");
        assert!(began.elapsed() < Duration::from_secs(30));
    }

    #[test]
    fn a_huge_file_is_refused_without_being_read_to_its_end() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::File::create(folder.path().join(MAIN_FILE)).unwrap().set_len(1 << 36).unwrap();
        let fault = Site::load(Files::in_folder(folder.path())).unwrap_err();
        assert!(fault.file.ends_with(MAIN_FILE) && fault.message.contains("over the limit"), "{fault}");
    }
}
