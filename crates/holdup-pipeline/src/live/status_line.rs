//! The line on the terminal that shows that a run is going on.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

pub(super) const REDRAW_PERIOD: Duration = Duration::from_millis(100);

/// Dropping it clears the line.
pub(super) struct StatusLine {
    bar: ProgressBar,
    drawn: Instant,
}

impl StatusLine {
    pub fn new() -> Result<Self> {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")?;
        Ok(Self { bar: ProgressBar::new_spinner().with_style(style), drawn: Instant::now() })
    }

    pub fn update(&mut self, progress: impl FnOnce() -> String) {
        if self.drawn.elapsed() >= REDRAW_PERIOD {
            self.drawn = Instant::now();
            self.bar.set_message(format!("{}; Ctrl-C to stop", progress()));
            self.bar.tick();
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
