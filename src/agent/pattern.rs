//! Regular expressions over a request's words, each compiled when it is first used.

/// A pattern for whole words in any case, in which `§` stands for any quantity's mark.
macro_rules! pattern {
    ($($part:expr),+ $(,)?) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            let source = ["(?i)", $($part),+].concat().replace('§', r"[\u{e000}-\u{e0ff}]").replace(r"\b", r"(?-u:\b)");
            regex::Regex::new(&source.replace(r"\w", "[a-z0-9'’-]")).expect("the pattern is valid")
        });
        &*PATTERN
    }};
}
pub(super) use pattern;
