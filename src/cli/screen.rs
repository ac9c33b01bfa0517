//! A task's progress: a bar on a terminal, plain lines elsewhere, and nothing with `--json`.

use indicatif::{ProgressBar, ProgressStyle};

use super::output::{Output, printable};

pub struct Screen {
    bar: ProgressBar,
    print: fn(&str),
}

impl Screen {
    /// The bar goes to standard error, and the lines to `print`.
    pub fn new(output: Output, print: fn(&str)) -> Self {
        let bar = if output.is_json { ProgressBar::hidden() } else { ProgressBar::new(100) };
        bar.set_style(
            ProgressStyle::with_template("{bar:20} {pos:>3}% {wide_msg}")
                .unwrap_or_else(|_| ProgressStyle::default_bar()),
        );
        Self { bar, print: if output.is_json { |_| () } else { print } }
    }

    pub fn line(&self, text: &str) {
        self.bar.suspend(|| (self.print)(text));
    }

    /// Without a `percent`, the bar stays where it is.
    pub fn progress(&self, percent: Option<f64>, message: &str) {
        if self.bar.is_hidden() {
            self.line(&percent.map_or_else(|| format!("{:6} {message}", ""), |it| format!("{it:5.1}% {message}")));
        }
        self.bar.set_position(percent.map_or(self.bar.position(), |percent| percent as u64));
        self.bar.set_message(printable(message));
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}
