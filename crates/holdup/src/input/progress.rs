//! A bar on the terminal while a long file is read.

use std::io::{self, Read};
use std::time::Duration;

use holdup_model::Name;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// A file that is done sooner shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(name: &Name, length: Option<u64>) -> Self {
        let template = match length {
            Some(_) => "{msg} {bar:30} {percent}%, {eta} left",
            None => "{msg} {bytes}",
        };
        let bar = ProgressBar::with_draw_target(length, ProgressDrawTarget::hidden())
            .with_style(ProgressStyle::with_template(template).expect("a valid template"))
            .with_message(format!("Reading {name}"))
            .with_finish(ProgressFinish::AndClear);
        Self(bar)
    }

    pub fn advance(&self, bytes: u64) {
        if self.0.is_hidden() && self.0.elapsed() > PATIENCE {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.0.inc(bytes);
    }

    pub fn watch<R>(&self, reader: R) -> Watched<R> {
        Watched { reader, progress: self.clone() }
    }
}

pub struct Watched<R> {
    reader: R,
    progress: Progress,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer).inspect(|&read| self.progress.advance(read as u64))
    }
}
