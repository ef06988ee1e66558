//! The demo's output. On a terminal, progress is one live line. Elsewhere, each change is a line of its own.

use std::io::{IsTerminal, stdout};
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

pub fn chapter(title: &str, text: &str) {
    println!("\n{title}\n{}\n{text}\n", "=".repeat(title.len()));
}

/// Says `claim` if it holds, and ends the demo if it does not.
pub fn check(holds: bool, claim: &str) -> Result<()> {
    ensure!(holds, "this check failed: {claim}");
    println!("  ✓ {claim}");
    Ok(())
}

pub struct Progress {
    spinner: ProgressBar,
    last: String,
}

impl Progress {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("  {spinner:.cyan} {elapsed:>3}  {wide_msg}").expect("a valid template");
        let spinner = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout())
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        spinner.enable_steady_tick(Duration::from_millis(100));
        Self { spinner, last: String::new() }
    }

    pub fn show(&mut self, state: &str) {
        if !stdout().is_terminal() && state != self.last {
            self.note(state);
        }
        self.last = state.to_owned();
        self.spinner.set_message(self.last.clone());
    }

    /// Prints a line that stays.
    pub fn note(&self, text: &str) {
        let seconds = self.spinner.elapsed().as_secs_f64();
        self.spinner.suspend(|| println!("  {seconds:4.1}s  {text}"));
    }
}
