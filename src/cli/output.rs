//! Printing. Text from callers and instruments passes through here, and can't control the terminal.

use std::io::{self, Write};

use serde::Serialize;

#[derive(Clone, Copy)]
pub struct Output {
    pub is_json: bool,
}

impl Output {
    pub fn report(self, value: &impl Serialize, as_text: impl FnOnce() -> String) -> anyhow::Result<()> {
        if self.is_json { write_line(&serde_json::to_string(value)?) } else { say(&as_text()) }
    }

    pub fn done(self, message: &str) -> anyhow::Result<()> {
        self.report(&serde_json::json!({"message": message}), || message.into())
    }
}

pub fn say(text: &str) -> anyhow::Result<()> {
    write_line(&printable(text))
}

/// For the person, beside what a script reads.
pub fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

pub fn complain(text: &str) {
    remark(&format!("error: {text}"));
}

pub fn write_line(text: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end_matches('\n')) {
        // The reader, such as `head`, has all that it wants.
        Err(fault) if fault.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => Ok(outcome?),
    }
}

pub fn printable(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() && c != '\n' || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// Someone else's text, kept to one line so that it can't pose as ours.
pub fn inline(text: &str) -> String {
    text.replace('\n', "\\n")
}

/// Rows in aligned columns.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column))).collect();
        format!("  {}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_shown_and_not_obeyed() {
        assert_eq!(printable(&inline("600 °C\u{1b}[2J\r\n\u{202e}")), "600 °C\\u{1b}[2J\\r\\n\\u{202e}");
    }
}
