//! function_graph's lines: `TIME | CPU) TASK | FLAGS | DURATION | CALL`, where any column may be off.

use std::ops::Range;

use holdup_model::{Cpu, Nanos, Tid, Timestamp};

use super::context::{is_delay_mark, known_name};
use super::{Scratch, body};
use crate::text::Cursor;
use crate::{Body, Context, Flags, Place, Record};

/// A task column is 14 wide, unless the name or the id is long.
const TASK_REACH: usize = 32;

/// The task column of the line before, which most lines repeat.
#[derive(Default)]
pub struct LastTask {
    /// With its margins and bar, if it had the kernel's usual width.
    column: Option<[u8; 17]>,
    comm: Range<usize>,
    tid: Tid,
}

impl LastTask {
    #[inline(always)]
    pub(super) fn repeat<'a>(&self, at: &mut Cursor<'a>, context: &mut Context<'a>) {
        let line = at.0;
        if self.column.as_ref().is_some_and(|column| at.eat(column)) {
            (context.comm, context.tid) = (&line[self.comm.clone()], Some(self.tid));
        }
    }
}

/// Reads a line, adding its columns to `context`. A call with no column at all needs `bare`.
#[inline(always)]
pub fn parse<'a>(
    line: &'a [u8],
    mut context: Context<'a>,
    bare: bool,
    scratch: &'a mut Scratch,
) -> Option<Record<'a>> {
    let mut at = Cursor(line);
    leading_columns(&mut at, &mut context);
    let mut duration = None;
    let mut margin = 1;
    scratch.task.repeat(&mut at, &mut context);
    loop {
        if let Some(found) = duration_column(&mut at) {
            (duration, margin) = (found, 2);
            break;
        }
        if !task_or_flags(&mut at, &mut context, &mut scratch.task) {
            break;
        }
    }
    if at.0.len() == line.len() && !bare {
        return None;
    }
    let indent = at.spaces();
    let intact = indent >= margin && at.peek() != Some(b'\t');
    scratch.indented |= indent >= 2;
    let depth = (intact && scratch.indented).then(|| ((indent - margin) / 2) as u32);
    let text = at.blanks().0;
    let body = match text {
        [b'}', rest @ ..] => Body::Exit { function: closed_function(rest), depth, duration },
        [b'/', b'*', rest @ ..] => {
            body::comment(rest.strip_suffix(b"*/").unwrap_or(rest).trim_ascii(), scratch)
        }
        [b'=', b'=', b'=', ..] => Body::InterruptEntry,
        [b'<', b'=', b'=', ..] => Body::InterruptExit,
        _ => call(at, depth, duration).or_else(|| context.cpu.and(banner(text)))?,
    };
    Some(Record { context, body, text: line, raw: None })
}

/// `12.345678 |`, `12 us |` and `1)`.
#[inline(always)]
fn leading_columns(at: &mut Cursor<'_>, context: &mut Context<'_>) {
    let mut ahead = *at;
    while let Some(number) = ahead.blanks().number() {
        if ahead.eat(b")") {
            if let Ok(cpu) = number.try_into() {
                (context.cpu, *at) = (Some(Cpu(cpu)), ahead);
            }
            return;
        }
        let (time, is_time) = match ahead.fraction(1_000_000_000) {
            Some(fraction) => (
                number.saturating_mul(1_000_000_000).saturating_add(fraction),
                ahead.blanks().eat(b"|"),
            ),
            // A long duration looks the same, but is the last column.
            None => (
                number.saturating_mul(1_000),
                ahead.blanks().eat(b"us") && ahead.blanks().eat(b"|") && has_column(ahead),
            ),
        };
        if !is_time {
            return;
        }
        (context.time, *at) = (Some(Timestamp(time)), ahead);
    }
}

fn has_column(mut at: Cursor<'_>) -> bool {
    at.blanks().peek().is_some_and(|byte| byte.is_ascii_digit())
        || at.until(b'|').is_some_and(|column| !column.contains(&b'/'))
}

/// `+ 12.345 us |`, or only the bar.
#[inline(always)]
pub(super) fn duration_column(at: &mut Cursor<'_>) -> Option<Option<Nanos>> {
    let mut ahead = *at;
    let mut duration = None;
    if !ahead.blanks().eat(b"|") {
        if is_delay_mark(ahead.peek()?) {
            ahead.0 = &ahead.0[1..];
        }
        duration = Some(Nanos(ahead.blanks().decimal(1_000)?));
        ahead.blanks().expect(b"us")?;
        ahead.blanks().expect(b"|")?;
    }
    *at = ahead;
    Some(duration)
}

#[inline(always)]
fn task_or_flags<'a>(at: &mut Cursor<'a>, context: &mut Context<'a>, last: &mut LastTask) -> bool {
    let rest = { *at }.blanks().0;
    let reach = &rest[..rest.len().min(TASK_REACH)];
    // Too short for memchr to pay.
    for bar in (0..reach.len()).filter(|&at| reach[at] == b'|') {
        let column = rest[..bar].trim_ascii_end();
        if let Some(flags) = Flags::parse(column) {
            context.flags = Some(flags);
        } else if let Some((comm, tid)) = Cursor(column).task(b'-')
            && !comm.starts_with(b"/*")
        {
            (context.comm, context.tid) = (known_name(comm), Some(tid));
            let indent = at.0.len() - rest.len();
            let column = at.0[..=indent + bar].try_into().ok();
            *last = LastTask { column, comm: indent..indent + context.comm.len(), tid };
        } else {
            continue;
        }
        at.0 = &rest[bar + 1..];
        return true;
    }
    false
}

/// `f(args) {` or `f(args);`, and perhaps a comment.
#[inline(always)]
fn call(mut at: Cursor<'_>, depth: Option<u32>, duration: Option<Nanos>) -> Option<Body<'_>> {
    let function = Place::take(&mut at);
    at.expect(b"(").filter(|()| !function.name.is_empty())?;
    let args = if at.eat(b")") { &[][..] } else { at.until(b')')? };
    match at.blanks().peek()? {
        b'{' => Some(Body::Enter { function, args, depth }),
        b';' => Some(Body::Leaf { function, args, depth, duration }),
        _ => None,
    }
}

/// The name in `/* f */`, `/* f = 0x0 */` or `/* f ret=0x0 */`.
#[inline(always)]
pub(super) fn closed_function(rest: &[u8]) -> Option<Place<'_>> {
    let mut at = Cursor(rest);
    at.blanks().expect(b"/*")?;
    let function = Place::take(at.blanks());
    (!function.name.is_empty() && at.peek() != Some(b'=')).then_some(function)
}

fn banner(text: &[u8]) -> Option<Body<'_>> {
    memchr::memmem::find_iter(text, b"=>").find_map(|arrow| {
        let (prev_comm, prev) = Cursor(&text[..arrow]).task(b'-')?;
        let (next_comm, next) = Cursor(&text[arrow + 2..]).task(b'-')?;
        let (prev_comm, next_comm) = (known_name(prev_comm), known_name(next_comm));
        Some(Body::Banner { prev, prev_comm, next, next_comm })
    })
}
