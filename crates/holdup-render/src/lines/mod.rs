//! The event lines of `holdup trace`: perf trace's text, or one JSON object a line.
//!
//! Millions are written, so a stack is formatted once and a line allocates nothing.

mod json;
mod text;

use std::fmt::Write as _;
use std::io::{self, Write};

use holdup_model::{Argument, Name, StackId, Stacks, Timestamp, TraceEvent};
use rustc_hash::FxHashMap;

/// More formatted stacks than this are not kept.
const MAX_CACHED: usize = 20_000;

#[derive(Clone, Copy, Default)]
pub struct FrameStyle {
    /// Only this many of the innermost frames.
    pub limit: Option<usize>,
    /// With file and line.
    pub sources: bool,
}

/// A line for each frame, innermost first, as `symbol (object)`.
pub(crate) fn frame_lines(
    stacks: &Stacks,
    stack: StackId,
    indent: usize,
    style: FrameStyle,
) -> String {
    let mut lines = String::new();
    for frame in stacks.frames(stack).rev().take(style.limit.unwrap_or(usize::MAX)) {
        let _ = write!(lines, "{:indent$}{}{}", "", frame.function(), frame.mark());
        if let Some(module) = frame.module {
            let _ = write!(lines, " ({})", module.path);
        }
        if let Some((file, line)) =
            frame.symbol.filter(|_| style.sources).and_then(|at| at.file.as_ref().zip(at.line))
        {
            let _ = write!(lines, " {file}:{line}");
        }
        lines.push('\n');
    }
    lines
}

/// An event with its names and arguments worked out.
pub struct Line<'a> {
    pub event: &'a TraceEvent,
    /// The call's or the tracepoint's.
    pub name: &'a str,
    pub arguments: &'a [Argument],
    /// The error's name and what it means, for a call that failed.
    pub error: Option<(&'a str, &'a str)>,
    pub returns_address: bool,
    /// A thread's name or an interrupt's label.
    pub waker: Option<(Name, bool)>,
    /// It began before lines that are already out, so it stands where it ended.
    pub late: bool,
}

pub struct LineWriter<W> {
    out: W,
    json: bool,
    style: FrameStyle,
    /// What the text's times count from.
    origin: Timestamp,
    line: Vec<u8>,
    formatted: FxHashMap<StackId, String>,
}

impl<W: Write> LineWriter<W> {
    pub fn new(out: W, json: bool, style: FrameStyle, origin: Timestamp) -> Self {
        Self { out, json, style, origin, line: Vec::new(), formatted: FxHashMap::default() }
    }

    pub fn write(&mut self, line: &Line<'_>, stacks: &Stacks) -> io::Result<()> {
        self.line.clear();
        if self.json {
            json::head(line, &mut self.line)?
        } else {
            text::head(line, self.origin, stacks, &mut self.line)?
        }
        if self.formatted.len() > MAX_CACHED {
            self.formatted.clear();
        }
        let (json, style) = (self.json, self.style);
        let frames =
            self.formatted.entry(line.event.stack).or_insert_with_key(|&stack| match json {
                true => json::tail(stacks, stack, style),
                false => frame_lines(stacks, stack, text::FRAME_INDENT, style),
            });
        self.out.write_all(&self.line)?;
        self.out.write_all(frames.as_bytes())
    }

    /// Marks the place of events that are missing.
    pub fn lost(&mut self, count: u64) -> io::Result<()> {
        if self.json {
            json::lost(count, &mut self.out)
        } else {
            writeln!(self.out, "LOST {count} events!")
        }
    }

    /// For when ids have changed their meaning, or frames their names.
    pub fn forget_stacks(&mut self) {
        self.formatted.clear();
    }

    pub fn out(&mut self) -> &mut W {
        &mut self.out
    }
}
