//! ftrace text, read by grammar and never by column: the kernel's layouts, trace-cmd's and systrace's.
//!
//! The reader streams and allocates nothing per line. An event line is held back until the next
//! line shows that it is complete, because stacks and wrapped lines continue it.

mod body;
pub(crate) mod context;
mod graph;
mod header;
mod plain_call;
pub(crate) mod respell;
#[cfg(test)]
mod tests;

use std::io::BufRead;

use holdup_model::{Cpu, FileNote, Loss};

use crate::text::{Cursor, StackEnd, Unread, for_each_line, unquote};
use crate::{Body, Context, Header, Place, ReadError, Record, RecordSink, lost};

/// A record's continuation lines stop being added at this size.
const MAX_RECORD: usize = 1 << 20;

/// Reads a whole text. The result counts lost events and the lines that were not understood.
pub fn read(input: &mut dyn BufRead, sink: &mut dyn RecordSink) -> Result<Loss, ReadError> {
    let mut reader = Reader::default();
    let cut = for_each_line(input, |line| reader.line(line, sink))?;
    reader.release(sink);
    reader.send_header(sink);
    reader.unread.report(&mut reader.loss);
    reader.loss.merge(cut);
    Ok(reader.loss)
}

/// What parsing one line borrows, and what it remembers for the next.
#[derive(Default)]
pub(crate) struct Scratch {
    name: Vec<u8>,
    fields: Vec<u8>,
    /// Some call was indented, so the text has kept its spacing.
    indented: bool,
    task: graph::LastTask,
}

#[derive(Default)]
struct Reader {
    number: u64,
    header: Option<Header>,
    /// The last record was a function_graph line, so the next one probably is.
    in_graph: bool,
    held: Option<Context<'static>>,
    held_comm: Vec<u8>,
    held_text: Vec<u8>,
    stack_end: StackEnd,
    scratch: Scratch,
    counter_clock: bool,
    unread: Unread,
    loss: Loss,
}

impl Reader {
    #[inline(always)]
    fn line(&mut self, line: &[u8], sink: &mut dyn RecordSink) {
        self.number += 1;
        let expects_call = self.in_graph && self.held.is_none() && self.header.is_none();
        if !expects_call || plain_call::send(line, &mut self.scratch, sink).is_none() {
            self.any_line(line, sink);
        }
    }

    #[inline(never)]
    fn any_line(&mut self, line: &[u8], sink: &mut dyn RecordSink) {
        let line = unquote(line);
        if self.in_graph && self.held.is_none() && self.graph_line(line, sink) {
            return;
        }
        if let Some(found) = context::parse(line) {
            self.release(sink);
            self.send_header(sink);
            self.hold(&found);
        } else {
            self.other_line(line, sink);
        }
    }

    #[inline]
    fn graph_line(&mut self, line: &[u8], sink: &mut dyn RecordSink) -> bool {
        let found = graph::parse(line, Context::default(), self.in_graph, &mut self.scratch);
        let Some(record) = &found else { return false };
        if self.header.is_some() {
            send_header(&mut self.header, &mut self.loss, sink);
        }
        sink.record(record);
        self.in_graph = true;
        true
    }

    #[inline]
    fn hold(&mut self, line: &context::Line<'_>) {
        let comm = line.context.comm;
        self.held = Some(line.context.without_name());
        self.held_comm.clear();
        self.held_comm.extend_from_slice(comm);
        self.held_text.clear();
        self.held_text.extend_from_slice(line.body);
        self.in_graph = false;
        self.stack_end = StackEnd::default();
        if line.counter && !self.counter_clock {
            self.counter_clock = true;
            self.loss.note(FileNote::CounterClock);
        }
    }

    #[inline]
    fn release(&mut self, sink: &mut dyn RecordSink) {
        let Some(context) = self.held.take() else { return };
        if std::mem::take(&mut self.stack_end).is_cut() {
            self.add_frame(Place::GAP.name);
        }
        let (context, text) = (Context { comm: &self.held_comm, ..context }, &self.held_text[..]);
        if let Some(space) = body::stack_space(text) {
            let lines = text.split(|&byte| byte == b'\n').skip(1);
            let frames: Vec<_> = lines.filter_map(|line| body::frame(line.get(4..)?)).collect();
            sink.record(&Record {
                context,
                body: Body::Stack { space, frames: &frames },
                text,
                raw: None,
            });
        } else {
            sink.record(&body::parse(context, text, &mut self.scratch));
        }
    }

    #[inline]
    fn send_header(&mut self, sink: &mut dyn RecordSink) {
        if self.header.is_some() {
            send_header(&mut self.header, &mut self.loss, sink);
        }
    }

    fn other_line(&mut self, whole: &[u8], sink: &mut dyn RecordSink) {
        let line = Cursor(whole).blanks().0;
        if line.is_empty() {
            return self.stack_end.blank_line();
        }
        let has_room = self.held.is_some() && self.held_text.len() < MAX_RECORD;
        let in_stack = self.held.is_some() && body::stack_space(&self.held_text).is_some();
        if has_room
            && in_stack
            && let Some(frame) = line.strip_prefix(b"=>").or(line.strip_prefix(b"<="))
        {
            if self.stack_end.frame_follows_gap() {
                self.add_frame(Place::GAP.name);
            }
            self.add_frame(frame.trim_ascii());
        } else if let Some((cpu, body)) = interruption(line) {
            if in_stack && matches!(body, Body::Elided) {
                self.stack_end.unread_line();
            }
            self.release(sink);
            self.send_header(sink);
            match body {
                Body::Lost { count } => lost::count(&mut self.loss, count),
                Body::Elided => self.loss.note(FileNote::LinesElided),
                _ => {}
            }
            sink.record(&Record {
                context: Context { cpu, ..Context::default() },
                body,
                text: line,
                raw: None,
            });
        } else if self.header_line(line, sink) || header::is_decoration(line) {
            // Nothing in it for the sink yet.
        } else if graph::parse(whole, Context::default(), false, &mut self.scratch).is_some() {
            self.release(sink);
            self.graph_line(whole, sink);
        } else if in_stack {
            self.stack_end.unread_line();
            self.unread.add(self.number, line);
        } else if has_room && body::continues(&self.held_text, line) {
            self.held_text.extend([b" ", line].into_iter().flatten());
        } else {
            self.release(sink);
            self.unread.add(self.number, line);
        }
    }

    fn add_frame(&mut self, frame: &[u8]) {
        self.held_text.extend([b"\n => ", frame].into_iter().flatten());
    }

    fn header_line(&mut self, line: &[u8], sink: &mut dyn RecordSink) -> bool {
        let mut said = Header::default();
        if header::parse(line, &mut said).is_none() {
            return false;
        }
        self.release(sink);
        // `# tracer:` opens a trace, so an earlier header had no records.
        if said.tracer.is_some() && said.kernel.is_none() {
            self.send_header(sink);
        }
        self.in_graph |= said.tracer.is_some_and(|tracer| tracer.as_str() == "function_graph");
        header::parse(line, self.header.get_or_insert_default()).is_some()
    }
}

#[cold]
fn send_header(header: &mut Option<Header>, loss: &mut Loss, sink: &mut dyn RecordSink) {
    let Some(header) = header.take() else { return };
    if let Some((kept, written)) = header.entries {
        lost::overwritten(loss, written.saturating_sub(kept));
    }
    sink.header(&header);
}

/// `CPU:1 [LOST 12 EVENTS]`, trace-cmd's `CPU:1 [12 EVENTS DROPPED]`, `[...]` and
/// `##### CPU 1 buffer started ####`.
fn interruption(line: &[u8]) -> Option<(Option<Cpu>, Body<'static>)> {
    if matches!(line, b"[...]" | b"..." | b"[..]" | b"[snip]" | b"<snip>" | b"(...)") {
        return Some((None, Body::Elided));
    }
    let mut at = Cursor(line);
    if at.eat(b"#####") {
        at.blanks().expect(b"CPU")?;
        return Some((Some(Cpu(at.blanks().small()?)), Body::BufferStarted));
    }
    at.expect(b"CPU:")?;
    let cpu = Cpu(at.small()?);
    at.blanks().expect(b"[")?;
    at.eat(b"LOST");
    let count = at.blanks().number();
    at.blanks().expect(b"EVENTS")?;
    Some((Some(cpu), Body::Lost { count }))
}
