//! Records as the kernel prints them.
//!
//! As in the kernel, the context columns are shared and each type of entry has its own printers.
//! A line is held until the next one, because the latency layouts show the time to it.

mod columns;
mod entry;
mod numeric;

use holdup_model::{Name, Nanos, Tid, Timestamp};
use rustc_hash::FxHashMap;

use crate::digits::Short;
use crate::{Body, Context, Header, Record, RecordSink};

const REMEMBERED_TASKS: usize = 1 << 14;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    #[default]
    Default,
    Latency,
    Verbose,
    Raw,
    Hex,
    Bin,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub layout: Layout,
    /// Where the latency layouts count from. The first event if `None`.
    pub origin: Option<Timestamp>,
    pub message_only: bool,
    pub symbol_offsets: bool,
    pub symbol_addresses: bool,
    pub user_objects: bool,
}

/// Why a trace cannot be printed as asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unprintable {
    #[error(
        "the raw, hex and bin layouts and the sym- options need the kernel's binary records with \
         their addresses, and this file has only text or samples; record with trace-cmd"
    )]
    NoAddresses,
    #[error(
        "the latency layouts need each event's time, and this trace has none; \
         for function_graph, turn on funcgraph-abstime"
    )]
    NoTimes,
}

/// Adds lines to `out`, which the caller empties as it goes.
#[derive(Default)]
pub struct Printer {
    pub out: Vec<u8>,
    /// Once this is set, nothing more is printed.
    pub failure: Option<Unprintable>,
    options: Options,
    index: u64,
    /// Each thread's name, and its column in the default layout.
    tasks: FxHashMap<Option<Tid>, (Box<[u8]>, Short)>,
    held: Option<Context<'static>>,
    held_comm: Vec<u8>,
    held_body: Vec<u8>,
    /// The depth of the held line if it opens a call, which the next line may turn into a leaf.
    held_call: Option<Option<u32>>,
}

impl Printer {
    pub fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    /// Prints the last line.
    pub fn finish(&mut self) {
        self.release(None);
    }

    fn release(&mut self, next: Option<Timestamp>) {
        let Some(context) = self.held.take() else { return };
        let context = Context { comm: &self.held_comm, ..context };
        let time = context.time.unwrap_or_default();
        let since = time - *self.options.origin.get_or_insert(time);
        let until_next = next.map_or(Nanos::ZERO, |next| next - time);
        match self.options.layout {
            Layout::Latency => columns::latency(&context, since, until_next, &mut self.out),
            Layout::Verbose => {
                columns::verbose(&context, self.index, since, until_next, &mut self.out)
            }
            _ => {
                columns::task(&context, &mut self.out);
                columns::default(&context, &mut self.out);
            }
        }
        self.out.extend_from_slice(&self.held_body);
        self.index += 1;
    }

    /// Makes `f();` of a held `f() {` and its `}`.
    fn close_leaf(&mut self, record: &Record<'_>) -> bool {
        let (Body::Exit { function: Some(function), depth, duration }, Some(held)) =
            (record.body, self.held)
        else {
            return false;
        };
        if (self.held_call, held.tid, held.cpu)
            != (Some(depth), record.context.tid, record.context.cpu)
        {
            return false;
        }
        let leaf = Record { body: Body::Leaf { function, args: b"", depth, duration }, ..*record };
        self.held_body.clear();
        entry::print(&leaf, &self.options, &mut self.held_body);
        self.held_call = None;
        true
    }

    fn print(&mut self, record: &Record<'_>) -> Result<(), Unprintable> {
        let Context { time, cpu, .. } = record.context;
        let Options {
            layout, message_only, symbol_offsets, symbol_addresses, user_objects, ..
        } = self.options;
        let is_numeric = matches!(layout, Layout::Raw | Layout::Hex | Layout::Bin);
        match record.body {
            Body::Callers(_) | Body::Change(_) => {}
            Body::Lost { count } => {
                self.release(time);
                let count = count.map(|count| format!("{count} ")).unwrap_or_default();
                self.out.extend(
                    format!("CPU:{} [LOST {count}EVENTS]\n", cpu.unwrap_or_default()).bytes(),
                );
            }
            Body::Print { .. } if message_only => {
                self.release(time);
                entry::message(record, &mut self.out);
                self.index += 1;
            }
            Body::Unknown { id } if is_numeric => {
                numeric::unknown(&record.context, id, layout, &mut self.out)
            }
            _ if is_numeric => {
                let raw = record.raw.ok_or(Unprintable::NoAddresses)?;
                numeric::print(&record.context, &raw, layout, &mut self.out);
            }
            _ if !record.text.is_empty()
                && (symbol_offsets || symbol_addresses || user_objects) =>
            {
                return Err(Unprintable::NoAddresses);
            }
            // function_graph's own columns, and the lines between records, stay as they are.
            Body::Elided | Body::BufferStarted | Body::Banner { .. } => self.verbatim(record),
            _ if time.is_none()
                && !matches!(record.body, Body::Sample { .. } | Body::Syscalls { .. }) =>
            {
                match layout {
                    Layout::Default => self.verbatim(record),
                    _ => return Err(Unprintable::NoTimes),
                }
            }
            _ if self.close_leaf(record) => {}
            _ if layout == Layout::Default && !matches!(record.body, Body::Enter { .. }) => {
                self.direct(record)
            }
            _ => self.hold(record),
        }
        Ok(())
    }

    /// A line that does not depend on the next.
    #[inline]
    fn direct(&mut self, record: &Record<'_>) {
        let Context { tid, comm, .. } = record.context;
        if self.held.is_some() {
            self.release(None);
        }
        if self.tasks.len() > REMEMBERED_TASKS {
            self.tasks.clear();
        }
        let column = || {
            let (mut name, mut column) = (Vec::new(), Vec::new());
            safe_name(comm, &mut name);
            columns::task(&Context { comm: &name, ..record.context }, &mut column);
            (comm.into(), Short::new(column))
        };
        let known = self.tasks.entry(tid).or_insert_with(column);
        if *known.0 != *comm {
            *known = column();
        }
        known.1.append_to(&mut self.out);
        columns::default(&record.context, &mut self.out);
        entry::print(record, &self.options, &mut self.out);
    }

    fn hold(&mut self, record: &Record<'_>) {
        let comm = record.context.comm;
        self.release(record.context.time);
        self.held = Some(record.context.without_name());
        safe_name(comm, &mut self.held_comm);
        self.held_body.clear();
        entry::print(record, &self.options, &mut self.held_body);
        self.held_call = match record.body {
            Body::Enter { depth, .. } if record.raw.is_some() => Some(depth),
            _ => None,
        };
    }

    fn verbatim(&mut self, record: &Record<'_>) {
        self.release(None);
        let start = self.out.len();
        self.out.extend_from_slice(record.text);
        make_safe(&mut self.out, start, b"\t");
        self.out.push(b'\n');
    }
}

impl RecordSink for Printer {
    /// A latency trace means nothing without its header. Other traces get none.
    fn header(&mut self, header: &Header) {
        if header.latency.is_some_and(|latency| latency.0 > 0)
            && matches!(self.options.layout, Layout::Latency | Layout::Verbose)
        {
            self.release(None);
            columns::header(header, &mut self.out);
        }
    }

    fn record(&mut self, record: &Record<'_>) {
        if self.failure.is_none() {
            self.failure = self.print(record).err();
        }
    }
}

fn safe_name(comm: &[u8], name: &mut Vec<u8>) {
    name.clear();
    name.extend_from_slice(if comm.is_empty() { b"<...>" } else { comm });
    make_safe(name, 0, b"");
}

/// Escapes, from `start` on, what would act on a terminal or break the line, except for `allowed`.
#[inline]
fn make_safe(text: &mut Vec<u8>, start: usize, allowed: &[u8]) {
    // Without an early exit, each block is a few vector instructions. The last overlaps the others.
    let is_plain = |block: &[u8; 16]| {
        block.iter().fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte))
    };
    let new = &text[start..];
    let plain = match new.last_chunk() {
        Some(last) => is_plain(last) && new.as_chunks().0.iter().all(is_plain),
        None => new.iter().all(|byte| (b' '..=b'~').contains(byte)),
    };
    if !plain {
        escape(text, start, allowed);
    }
}

#[cold]
fn escape(text: &mut Vec<u8>, start: usize, allowed: &[u8]) {
    for part in text.split_off(start).split_inclusive(|byte| allowed.contains(byte) || *byte == 0) {
        let (inside, end): (_, &[u8]) = match part {
            [inside @ .., 0] => (inside, br"\x00"),
            [inside @ .., last] if allowed.contains(last) => (inside, std::slice::from_ref(last)),
            _ => (part, b""),
        };
        text.extend(Name::from_bytes(inside).to_string().bytes());
        text.extend_from_slice(end);
    }
}
