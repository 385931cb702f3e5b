//! What `perf script` and `perf trace` print: a line an event, then its frames, innermost first.

mod script;
#[cfg(test)]
mod tests;
mod trace;

use std::io::BufRead;

use holdup_model::Loss;

use crate::ftrace::Scratch;
use crate::text::{Cursor, Unread, for_each_line, unquote};
use crate::{Body, Callers, Context, Place, ReadError, Record, RecordSink, lost};

/// A stack's text stops being added to at this size.
const MAX_STACK: usize = 1 << 20;

pub fn read(input: &mut dyn BufRead, sink: &mut dyn RecordSink) -> Result<Loss, ReadError> {
    let mut reader = Reader::default();
    let cut = for_each_line(input, |line| reader.line(unquote(line).trim_ascii_start(), sink))?;
    reader.send_frames(sink);
    reader.unread.report(&mut reader.loss);
    reader.loss.merge(cut);
    Ok(reader.loss)
}

#[derive(Default)]
struct Reader {
    number: u64,
    /// Of the last event, which the frames belong to.
    context: Option<Context<'static>>,
    frames: Vec<u8>,
    scratch: Scratch,
    trace: trace::State,
    unread: Unread,
    loss: Loss,
}

impl Reader {
    fn line(&mut self, line: &[u8], sink: &mut dyn RecordSink) {
        self.number += 1;
        if line.is_empty() {
            return;
        }
        let (context, rest, is_script) = if let Some((context, rest)) = script::context(line) {
            (context, rest, true)
        } else if let Some((context, rest)) = trace::context(line) {
            (context, rest, false)
        } else if self.context.is_some() && frame(line).is_some() && self.frames.len() < MAX_STACK {
            return self.add_frame(line);
        } else {
            (Context::default(), line, false)
        };
        self.send_frames(sink);
        let mut own_frame = None;
        let body = if is_script {
            script::body(rest, &mut own_frame, &mut self.scratch)
        } else {
            self.trace.body(rest, rest.len() < line.len(), &mut self.scratch)
        };
        match body {
            Parsed::Body(body) => {
                if let Body::Lost { count } = body {
                    lost::count(&mut self.loss, count);
                }
                sink.record(&Record { context, body, text: rest, raw: None });
                self.context = Some(context.without_name());
                own_frame.into_iter().for_each(|line| self.add_frame(line));
            }
            Parsed::Nothing => {}
            Parsed::Unknown if line.starts_with(b"#") => {}
            Parsed::Unknown => self.unread.add(self.number, line),
        }
    }

    fn add_frame(&mut self, line: &[u8]) {
        self.frames.extend_from_slice(line);
        self.frames.push(b'\n');
    }

    fn send_frames(&mut self, sink: &mut dyn RecordSink) {
        if let Some(context) = self.context.take()
            && !self.frames.is_empty()
        {
            let lines = self.frames.split(|&byte| byte == b'\n');
            let (places, in_kernel): (Vec<_>, Vec<_>) = lines.filter_map(frame).unzip();
            // An inlined frame does not say where it is, so the kernel's are all up to its last.
            let depth = in_kernel.iter().rposition(|&kernel| kernel).map_or(0, |last| last + 1);
            let (kernel, user) = places.split_at(depth);
            let body = Body::Callers(Callers::Named { kernel, user });
            sink.record(&Record { context, body, text: b"", raw: None });
        }
        self.frames.clear();
    }
}

enum Parsed<'a> {
    Body(Body<'a>),
    /// Understood, and no event.
    Nothing,
    Unknown,
}

/// `7f41 read+0x11 (/usr/lib/libc.so.6)`, with or without address and offset, and whether it is
/// the kernel's.
fn frame(line: &[u8]) -> Option<(Place<'_>, bool)> {
    let inside = line.strip_suffix(b")")?;
    let open = memchr::memrchr_iter(b'(', inside).find(|&open| {
        let module = &inside[open + 1..];
        inside[..open].ends_with(b" ")
            && (matches!(module.first(), Some(b'/' | b'[')) || module == b"inlined")
    })?;
    let (mut name, module) = (inside[..open].trim_ascii(), &inside[open + 1..]);
    let mut at = Cursor(name);
    let address = at.hex().filter(|_| at.peek() == Some(b' '));
    if address.is_some() {
        name = at.blanks().0;
    }
    let mut offset = None;
    if let Some(plus) = memchr::memrchr(b'+', name)
        && let Some(digits) = name[plus..].strip_prefix(b"+0x")
    {
        (name, offset) = (&name[..plus], Cursor(digits).hex());
    }
    let has = |part: &[u8]| module.windows(part.len()).any(|window| window == part);
    let user_areas: [&[u8]; 6] =
        [b"[unknown]", b"[vdso]", b"[vsyscall]", b"[heap]", b"[stack]", b"[uprobes]"];
    let in_kernel = match module {
        [b'[', ..] if !user_areas.contains(&module) && !has(b"anon") && !has(b"JIT") => true,
        b"[unknown]" => address.is_some_and(|address| address >> 48 == 0xffff),
        _ => has(b"/vmlinux") || has(b"/lib/modules/"),
    };
    fn known(text: &[u8]) -> &[u8] {
        if matches!(text, b"[unknown]" | b"inlined") { b"" } else { text }
    }
    Some((Place { name: known(name), module: known(module), offset }, in_kernel))
}
