//! A bar on the terminal while a long file is read, and a way to stop the reading.

use std::cell::Cell;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Duration;

use holdup_model::Name;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// A file that is done sooner shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Progress(Rc<State>);

struct State {
    bar: ProgressBar,
    /// The bar has yet to appear, and may.
    is_due: Cell<bool>,
    is_stopped: Cell<bool>,
}

impl Progress {
    pub fn new(name: &Name) -> Self {
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::hidden())
            .with_message(format!("Reading {name}"))
            .with_finish(ProgressFinish::AndClear);
        Self(Rc::new(State { bar, is_due: true.into(), is_stopped: false.into() }))
    }

    /// Begins a pass over so many bytes, or 0 if that is unknown.
    pub fn start(&self, length: u64) {
        let template =
            if length > 0 { "{msg} {bar:30} {percent}%, {eta} left" } else { "{msg} {bytes}" };
        self.0.bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
        self.0.bar.set_length(length);
        self.0.bar.set_position(0);
    }

    pub fn reach(&self, position: u64) -> ControlFlow<()> {
        let State { bar, is_due, is_stopped } = &*self.0;
        if bar.elapsed() > PATIENCE && is_due.replace(false) {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        bar.set_position(position);
        if is_stopped.get() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// For when other output goes to the same terminal.
    pub fn hide(&self) {
        self.0.is_due.set(false);
        self.0.bar.finish_and_clear();
        self.0.bar.set_draw_target(ProgressDrawTarget::hidden());
    }

    /// Makes the reading end soon, with a result that means nothing.
    pub fn stop(&self) {
        self.0.is_stopped.set(true);
    }

    pub fn watch<R>(&self, reader: R) -> Watched<R> {
        Watched { reader, progress: self.clone(), done: Rc::default() }
    }
}

pub struct Watched<R> {
    reader: R,
    progress: Progress,
    /// How many bytes have been read.
    pub done: Rc<Cell<u64>>,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.progress.reach(self.done.get()).is_break() {
            return Err(io::Error::other("the reading was stopped"));
        }
        self.reader.read(buffer).inspect(|&read| self.done.update(|done| done + read as u64))
    }
}
