//! What `perf script` and `perf trace` print: a line an event, then its frames, innermost first.
//!
//! `perf script -F` may leave out any field. Without a time, an event's line can look like prose,
//! so it counts only once a frame shows that it is perf's.

mod frames;
mod headings;
mod script;
#[cfg(test)]
mod tests;
mod trace;

use std::io::BufRead;

use holdup_model::{FileNote, Loss};

use crate::ftrace::Scratch;
use crate::text::{Unread, for_each_line, unquote};
use crate::{Body, Context, ReadError, Record, RecordSink, lost};
use frames::{Frame, Frames};
use headings::{Headings, Numbered};
use script::Untimed;

/// How much of a text decides whether its events have times.
const PREVIEW: usize = 64 << 10;
/// What perf prints about an event besides its frames: source code, registers and instructions.
const EXTRAS: [&[u8]; 6] = [b"|", b"ABI:", b"ilen:", b"insn:", b"#", b"```"];

pub fn read(input: &mut dyn BufRead, sink: &mut dyn RecordSink) -> Result<Loss, ReadError> {
    // An error comes again when the text is read.
    let start = input.fill_buf().unwrap_or_default();
    let mut reader = Reader::default();
    for_each_line(&mut &start[..start.len().min(PREVIEW)], |line| {
        reader.has_times = reader.has_times || timed(unquote(line).trim_ascii_start()).is_some();
    })?;
    let cut = for_each_line(input, |line| reader.line(unquote(line), sink))?;
    reader.end_event(sink);
    for (number, line) in reader.headings.into_unproven() {
        reader.unread.add(number, &line);
    }
    reader.unread.report(&mut reader.loss);
    reader.loss.merge(cut);
    Ok(reader.loss)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tool {
    Script,
    Trace,
}

/// The context of a line that has a time, and what follows it.
fn timed(line: &[u8]) -> Option<(Tool, Context<'_>, &[u8])> {
    let script = script::timed(line).map(|(context, rest)| (Tool::Script, context, rest));
    script.or_else(|| trace::context(line).map(|(context, rest)| (Tool::Trace, context, rest)))
}

enum Parsed<'a> {
    Body(Body<'a>),
    /// The frames that follow are the user frames that were deferred under this cookie.
    Deferred(u64),
    /// Understood, and no event.
    Nothing,
    Unknown,
}

#[derive(Default)]
struct Reader {
    number: u64,
    has_times: bool,
    /// The text has kept the tabs in front of its frames.
    has_tabs: bool,
    /// While there is none, only empty lines part the events.
    headings: Headings,
    /// The last line, if it is an event's in case a frame follows.
    candidate: Option<Numbered>,
    /// Of the last event, which the frames belong to.
    context: Option<Context<'static>>,
    deferred: Option<u64>,
    frames: Frames,
    scratch: Scratch,
    trace: trace::State,
    unread: Unread,
    loss: Loss,
}

impl Reader {
    fn line(&mut self, indented: &[u8], sink: &mut dyn RecordSink) {
        self.number += 1;
        let line = indented.trim_ascii_start();
        if line.is_empty() {
            return self.frames.end.blank_line();
        }
        // perf starts every frame with a tab, and nothing else.
        let has_tab = indented.starts_with(b"\t");
        if let Some((tool, context, rest)) = timed(line) {
            self.has_times = true;
            return self.event(tool, context, (line, rest), sink);
        }
        if !self.has_times && !has_tab && self.whole_sample(indented, sink) {
            return;
        }
        let frame = Frame::parse(line).filter(|frame| has_tab || self.is_pasted_frame(frame, line));
        if !frame.is_some_and(|frame| frame.has_address()) && self.frames.add_source(line) {
            return;
        }
        if let Some(frame) = frame.filter(|frame| self.takes(frame, has_tab, sink)) {
            self.has_tabs |= has_tab;
            return self.frames.add(line, &frame);
        }
        if EXTRAS.iter().any(|start| line.starts_with(start)) {
            return;
        }
        self.drop_candidate();
        if !self.has_times
            && !has_tab
            && self.trace.is_silent(line)
            && script::untimed(indented).is_some()
        {
            self.candidate = Some((self.number, indented.to_vec()));
        } else {
            self.event(Tool::Trace, Context::default(), (line, line), sink);
        }
    }

    /// Takes a line without a time if it needs no frame below it to be believed.
    fn whole_sample(&mut self, line: &[u8], sink: &mut dyn RecordSink) -> bool {
        let is_sure = |found: &Untimed<'_>| found.is_whole || self.headings.is_proven(found.sign());
        let Some(found) = script::untimed(line).filter(is_sure) else { return false };
        self.drop_candidate();
        self.untimed_event(line, &found, sink);
        true
    }

    fn untimed_event(&mut self, line: &[u8], found: &Untimed<'_>, sink: &mut dyn RecordSink) {
        for (_, earlier) in self.headings.prove(found.sign()) {
            if let Some(found) = script::untimed(&earlier) {
                self.event(Tool::Script, found.context, (&earlier, found.rest), sink);
            }
        }
        self.event(Tool::Script, found.context, (line, found.rest), sink);
    }

    /// Without its tab, an address and a name can also be a thread's id and its event, or prose.
    fn is_pasted_frame(&self, frame: &Frame<'_>, line: &[u8]) -> bool {
        let is_heading = || script::untimed(line).is_some_and(|found| found.event.is_some());
        frame.is_unmistakable()
            || !self.has_tabs && !self.frames.has_modules && frame.has_name() && !is_heading()
    }

    /// Whether the frame belongs to an event, which it may be the first sign of.
    fn takes(&mut self, frame: &Frame<'_>, has_tab: bool, sink: &mut dyn RecordSink) -> bool {
        let is_sure = frame.has_address() && (has_tab || frame.has_module);
        if let Some((_, line)) = self.candidate.take_if(|(_, line)| {
            is_sure
                || frame.has_address()
                    && script::untimed(line).is_some_and(|found| found.event.is_some())
        }) && let Some(found) = script::untimed(&line)
        {
            self.untimed_event(&line, &found, sink);
        }
        let starts_sample = self.context.is_none() || self.frames.end.is_after_blank();
        if !self.has_times && self.headings.is_empty() && has_tab && is_sure && starts_sample {
            self.event(Tool::Script, Context::default(), (b"", b""), sink);
        }
        self.context.is_some() && self.candidate.is_none() && self.frames.has_room()
    }

    /// `rest` is the part of the `line` after its context.
    fn event(
        &mut self,
        tool: Tool,
        context: Context<'_>,
        (line, rest): (&[u8], &[u8]),
        sink: &mut dyn RecordSink,
    ) {
        let (mut own_frame, has_context) = (None, rest.len() < line.len());
        let parsed = match tool {
            Tool::Script => script::body(rest, &mut own_frame, &mut self.scratch),
            Tool::Trace => self.trace.body(rest, has_context, &mut self.scratch),
        };
        if matches!(parsed, Parsed::Unknown) {
            match line {
                b"[...]" | b"..." => self.loss.note(FileNote::LinesElided),
                _ => self.unread.add(self.number, line),
            }
            if !has_context {
                return self.frames.end.unread_line();
            }
        }
        if let Some(context) = self.context.take() {
            self.frames.send(context, self.deferred.take(), sink);
        }
        self.frames.clear();
        match parsed {
            Parsed::Body(body) => {
                if let Body::Lost { count } = body {
                    lost::count(&mut self.loss, count);
                }
                sink.record(&Record { context, body, text: rest, raw: None });
                own_frame.into_iter().for_each(|line| self.frames.add_own(line));
            }
            Parsed::Deferred(cookie) => self.deferred = Some(cookie),
            Parsed::Nothing | Parsed::Unknown => return,
        }
        self.context = Some(context.without_name());
    }

    fn end_event(&mut self, sink: &mut dyn RecordSink) {
        self.drop_candidate();
        if let Some(context) = self.context.take() {
            self.frames.send(context, self.deferred.take(), sink);
        }
    }

    fn drop_candidate(&mut self) {
        let Some(candidate) = self.candidate.take() else { return };
        self.frames.end.unread_line();
        // A line that has cut a stack short is always named in the notes.
        let may_wait = !self.frames.end.is_cut() || self.frames.is_empty();
        let found = script::untimed(&candidate.1).filter(|_| may_wait);
        if !found.is_some_and(|found| self.headings.wait(found.sign(), &candidate)) {
            self.unread.add(candidate.0, &candidate.1);
        }
    }
}
