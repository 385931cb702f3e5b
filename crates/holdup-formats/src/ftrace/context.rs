//! The columns in front of an event, in the default, latency and verbose layouts.
//!
//! A thread's name may hold anything, so each place where it could end is tried until all that
//! follows fits the grammar.

use holdup_model::{Cpu, Pid, Tid, Timestamp};

use crate::text::Cursor;
use crate::{Context, Flags};

/// Where the kernel puts the dash when the spacing is intact.
const NAME_WIDTH: usize = 16;
/// No name reaches further, even behind the name of a trace-cmd instance.
const NAME_REACH: usize = 64;

pub struct Line<'a> {
    pub context: Context<'a>,
    pub body: &'a [u8],
    /// The clock is a counter, such as `x86-tsc`, with no unit.
    pub counter: bool,
}

#[inline]
pub fn parse(line: &[u8]) -> Option<Line<'_>> {
    if line.get(NAME_WIDTH) == Some(&b'-')
        && let Some(found) = after_name(line, NAME_WIDTH)
    {
        return Some(found);
    }
    let line = Cursor(line).blanks().0;
    let reach = &line[..line.len().min(NAME_REACH)];
    memchr::memchr_iter(b'-', reach)
        .find_map(|dash| after_name(line, dash))
        .or_else(|| verbose(line))
}

/// `-PID (TGID) [CPU] FLAGS TIME: ` or `-PID CPUFLAGS TIMEus+: `.
#[inline]
fn after_name(line: &[u8], dash: usize) -> Option<Line<'_>> {
    let mut at = Cursor(&line[dash + 1..]);
    let tid = Tid(at.small()?);
    let mut pid = None;
    if at.blanks().eat(b"(") {
        pid = at.blanks().small().map(Pid);
        at.take_while(|byte| byte == b'-');
        at.expect(b")")?;
    }
    let bracketed = at.blanks().eat(b"[");
    // `holdup print` has no CPU to show for some of perf's events.
    let cpu = if bracketed && at.eat(b"---") { None } else { Some(Cpu(at.small()?)) };
    if bracketed {
        at.expect(b"]")?;
    }
    let flags = match at.blanks().peek()? {
        b'0'..=b'9' => None,
        _ => Some(Flags::parse(at.token())?),
    };
    let whole = at.blanks().number()?;
    let mut counter = false;
    let time = if let Some(fraction) = at.fraction(1_000_000_000) {
        whole.saturating_mul(1_000_000_000).saturating_add(fraction)
    } else if at.eat(b"us") {
        at.take_while(|byte| is_delay_mark(byte) || byte == b' ');
        whole.saturating_mul(1_000)
    } else {
        counter = true;
        whole
    };
    at.expect(b":")?;
    let comm = known_name(without_instance(Cursor(&line[..dash]).blanks().0));
    let time = Some(Timestamp(time));
    let context = Context { time, cpu, tid: Some(tid), pid, comm, flags };
    at.eat(b" ");
    Some(Line { context, body: at.0, counter })
}

/// `COMM PID CPU FLAGS PREEMPT INDEX [STAMP] 1.234ms (+0.010ms): `.
fn verbose(line: &[u8]) -> Option<Line<'_>> {
    let reach = &line[..line.len().min(2 * NAME_REACH)];
    memchr::memchr_iter(b'[', reach).find_map(|bracket| {
        let mut at = Cursor(&line[bracket + 1..]);
        at.hex()?;
        at.expect(b"]")?;
        let time = Some(Timestamp(at.blanks().decimal(1_000_000)?));
        at.expect(b"ms")?;
        at.blanks().expect(b"(+")?;
        at.until(b')')?;
        at.expect(b":")?;
        at.eat(b" ");

        let mut before = &line[..bracket];
        let mut last = || {
            let text = before.trim_ascii_end();
            let start = text.iter().rposition(u8::is_ascii_whitespace).map_or(0, |at| at + 1);
            before = &text[..start];
            Cursor(&text[start..])
        };
        last().hex()?;
        let counts = last().hex()? as u8;
        let flags = Some(Flags { bits: last().number()? as u8, counts });
        let (cpu, tid) = (Some(Cpu(last().small()?)), Some(Tid(last().small()?)));
        let comm = known_name(before.trim_ascii());
        let context = Context { time, cpu, tid, pid: None, comm, flags };
        Some(Line { context, body: at.0, counter: false })
    })
}

#[inline]
pub fn is_delay_mark(byte: u8) -> bool {
    matches!(byte, b'+' | b'!' | b'#' | b'*' | b'@' | b'$')
}

/// trace-cmd puts `instance:` in front, which makes the column wider than any name.
#[inline]
fn without_instance(name: &[u8]) -> &[u8] {
    let mut at = Cursor(name);
    if name.len() > NAME_WIDTH && at.until_text(b": ").is_some() { at.blanks().0 } else { name }
}

/// Empty for `<...>`, and for systrace's `<1234>`.
#[inline]
pub fn known_name(name: &[u8]) -> &[u8] {
    match name {
        [b'<', inner @ .., b'>'] if inner.iter().all(|b| matches!(b, b'.' | b'0'..=b'9')) => b"",
        name => name,
    }
}
