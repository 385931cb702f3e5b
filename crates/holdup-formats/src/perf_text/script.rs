//! `perf script`: `COMM PID/TID [CPU] MISC TIME: PERIOD EVENT: DETAILS`, or any choice of those.

use holdup_model::{Cpu, Pid, TaskState, Tid};

use super::Parsed;
use super::frames::Frame;
use crate::ftrace::{self, Scratch, respell};
use crate::perf_data::sample_time;
use crate::text::{Cursor, is_word};
use crate::{Body, Context};

/// The kernel keeps 15 bytes of a name. perf calls a thread that it does not know `:123456`.
const MAX_NAME: usize = 16;
/// How far into a line its time can be.
const REACH: usize = 120;
/// What samples are called where the text does not say.
const UNNAMED: &[u8] = b"samples";

/// The text before its last word, and that word.
fn last_word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.trim_ascii_end();
    text.split_at(text.iter().rposition(u8::is_ascii_whitespace).map_or(0, |blank| blank + 1))
}

/// Takes the last word off the text if `read` understands all of it.
fn take_last<T>(text: &mut &[u8], read: impl FnOnce(&mut Cursor<'_>) -> Option<T>) -> Option<T> {
    let (before, word) = last_word(text);
    let mut at = Cursor(word);
    read(&mut at).filter(|_| at.is_empty()).inspect(|_| *text = before)
}

/// `COMM PID/TID [CPU] MISC`. It is read from the right, since a name may hold anything.
fn thread(mut text: &[u8]) -> Context<'_> {
    // `-F +tod` puts the date and the time of day last.
    let is_digit_or =
        |marks: &'static [u8]| move |byte: u8| byte.is_ascii_digit() || marks.contains(&byte);
    let mut before = text;
    if take_last(&mut before, |at| (at.take_while(is_digit_or(b":.")).len() >= 8).then_some(()))
        .is_some()
        && take_last(&mut before, |at| {
            at.take_while(is_digit_or(b"-")).get(4).filter(|&&dash| dash == b'-').map(drop)
        })
        .is_some()
    {
        text = before;
    }
    before = text;
    if take_last(&mut before, |at| {
        at.take_while(|byte| b"KUHGgMESp".contains(&byte)).first().map(drop)
    })
    .is_some()
        && matches!(before.trim_ascii_end().last(), Some(b'0'..=b'9' | b']'))
    {
        text = before;
    }
    let cpu = take_last(&mut text, |at| {
        at.expect(b"[")?;
        at.integer().filter(|_| at.eat(b"]"))
    });
    let ids = take_last(&mut text, |at| {
        let first = at.integer()?;
        Some(if at.eat(b"/") { (first, at.integer()?) } else { (-1, first) })
    });
    // A thread that has exited has the id -1.
    let known = |id: Option<i64>| u32::try_from(id?).ok();
    Context {
        cpu: known(cpu).map(Cpu),
        pid: known(ids.map(|ids| ids.0)).map(Pid),
        tid: known(ids.map(|ids| ids.1)).map(Tid),
        comm: text.trim_ascii(),
        ..Context::default()
    }
}

/// The context of a line with a time, and what follows that.
pub fn timed(line: &[u8]) -> Option<(Context<'_>, &[u8])> {
    memchr::memchr_iter(b':', &line[..line.len().min(REACH)]).find_map(|colon| {
        let (before, stamp) = last_word(&line[..colon]);
        let mut at = Cursor(stamp);
        let seconds = at.number()?.saturating_mul(1_000_000_000);
        let decimals = at.0.len().saturating_sub(1);
        let nanos = seconds.saturating_add(at.fraction(1_000_000_000).filter(|_| at.is_empty())?);
        let context = Context { time: sample_time(nanos), ..thread(before) };
        let is_perfs = match context.tid {
            Some(_) => context.comm.len() <= 3 * MAX_NAME,
            None => decimals >= 6 && context.comm.len() <= MAX_NAME,
        };
        // In ftrace's lines the id hangs on the name.
        let is_ftraces = || context.tid.is_none() && ftrace::context::parse(line).is_some();
        (is_perfs && !is_ftraces()).then(|| (context, line[colon + 1..].trim_ascii_start()))
    })
}

/// A line without a time, read as an event's.
pub struct Untimed<'a> {
    pub context: Context<'a>,
    /// From the period on.
    pub rest: &'a [u8],
    pub event: Option<&'a [u8]>,
    /// It has a frame or a tracepoint's fields of its own, and so can be nothing else.
    pub is_whole: bool,
}

impl Untimed<'_> {
    /// What the lines of like events share, by which one without frames is known.
    pub fn sign(&self) -> &[u8] {
        self.event.unwrap_or(self.context.comm)
    }
}

pub fn untimed(line: &[u8]) -> Option<Untimed<'_>> {
    let mut at = Cursor(line);
    let event = std::iter::from_fn(|| {
        let start = line.len() - at.blanks().0.len();
        Some((start, at.token())).filter(|word| !word.1.is_empty())
    })
    .find(|word| event_name(word.1).is_some());
    let own = own_frame(line)
        .filter(|frame| Frame::parse(frame).is_some_and(|frame| frame.has_address()));
    let own_start = own.map(|frame| frame.as_ptr().addr() - line.as_ptr().addr());
    let mut end = event.map(|event| event.0).or(own_start).unwrap_or(line.len());

    // A period is ten columns wide, and an id at most seven.
    let mut before = &line[..end];
    if take_last(&mut before, |at| at.number()).is_some() {
        let width = line[..end].trim_ascii_end().len() - before.trim_ascii_end().len();
        let earlier = thread(before);
        if earlier.cpu.is_some()
            || earlier.tid.is_some()
            || width >= 10 && !before.trim_ascii().is_empty()
        {
            end = before.len();
        }
    }
    let context = thread(&line[..end]);
    let is_whole = match event {
        Some((start, name)) => {
            let details = line[start + name.len()..].trim_ascii_start();
            let is_tracepoint = tracepoint(&name[..name.len() - 1]).is_some();
            if !is_tracepoint && own.is_none() && !details.iter().all(u8::is_ascii_hexdigit) {
                return None;
            }
            own.is_some() || is_tracepoint && (context.tid.is_some() || details.contains(&b'='))
        }
        // A frame that was pasted without its tab has nothing in front, and more of an indent.
        None => own_start.is_some_and(|start| {
            let address_end = start + Cursor(&line[start..]).token().len();
            let is_padded = address_end - line[..start].trim_ascii_end().len() >= 17;
            // The kernel's raw dump ends in addresses too, but has neither a thread's name nor a function's.
            let is_named = |text: &[u8]| {
                text.iter().any(|byte| byte.is_ascii_graphic() && !byte.is_ascii_hexdigit())
            };
            is_padded
                && is_named(line)
                && (end > 0 && !line[..end].trim_ascii().is_empty() || address_end == 17)
        }),
    };
    let is_frame = event.is_none() && own.is_some() && !is_whole;
    (context.comm.len() <= MAX_NAME && !is_frame).then_some(Untimed {
        context,
        rest: &line[end..],
        event: event.map(|event| event.1),
        is_whole,
    })
}

/// The name in `cycles:u:` or `cpu/event=0x3c/:`. A word of a sentence is mostly none.
fn event_name(word: &[u8]) -> Option<&[u8]> {
    let name = word.strip_suffix(b":")?;
    let is_capitalised =
        name.first()?.is_ascii_uppercase() && name.iter().all(u8::is_ascii_alphabetic);
    let is_plain = name.iter().all(|&byte| is_word(byte) || b"-:/=,.".contains(&byte));
    (name[0].is_ascii_alphabetic() && is_plain && !is_capitalised).then_some(name)
}

/// The system and the name of a tracepoint. What follows another event's colon is its modifiers.
fn tracepoint(name: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut at = Cursor(name);
    let system = at.until(b':').filter(|system| !system.contains(&b'/'))?;
    (!at.0.iter().all(|modifier| b"ukhpPGHSDIWeb".contains(modifier))).then_some((system, at.0))
}

/// The frame at the end of a sample's line. With `-F +addr`, a place in the data comes before it.
fn own_frame(text: &[u8]) -> Option<&[u8]> {
    let extras = [" ABI:", " ilen:", " insn:"].iter();
    let end = extras.filter_map(|extra| memchr::memmem::find(text, extra.as_bytes())).min();
    let text = text[..end.unwrap_or(text.len())].trim_ascii_end();
    let mut before = text;
    while !before.is_empty() {
        let (rest, word) = last_word(before);
        // An address fills 16 columns. Where the spacing is lost, something must follow it.
        let width = rest.len() + word.len() - rest.trim_ascii_end().len();
        let is_last = before.len() == text.len();
        if word.len() >= 6
            && word.iter().all(u8::is_ascii_hexdigit)
            && (width >= 16 || !is_last && is_symbol(&text[before.trim_ascii_end().len()..]))
        {
            return Some(&text[rest.len()..]);
        }
        before = rest;
    }
    None
}

/// Whether the text is a frame's name, and not the fields that follow an id or a period.
fn is_symbol(text: &[u8]) -> bool {
    let first = Cursor(text).blanks().token();
    !first.ends_with(b":") && !first.iter().all(|byte| b"0123456789[]".contains(byte))
}

/// A sample without a call chain has its one frame on its own line, and that goes to `frame`.
pub fn body<'a: 'b, 'b>(
    text: &'a [u8],
    frame: &mut Option<&'a [u8]>,
    scratch: &'b mut Scratch,
) -> Parsed<'b> {
    let mut at = *Cursor(text).blanks();
    if at.eat(b"PERF_RECORD_") {
        return sideband(at).map_or(Parsed::Nothing, Parsed::Body);
    }
    if at.eat(b"DEFERRED CALLCHAIN") {
        return at.until(b':').and(at.blanks().hex()).map_or(Parsed::Unknown, Parsed::Deferred);
    }
    if at.0.starts_with(b"prev_comm=") {
        return Parsed::Body(Body::Event(respell::named(b"sched", b"sched_switch", at.0, scratch)));
    }
    let mut ahead = at;
    let is_address = own_frame(at.0).is_some_and(|own| own.as_ptr() == at.0.as_ptr());
    let period =
        ahead.number().filter(|_| matches!(ahead.peek(), None | Some(b' ')) && !is_address);
    at = if period.is_some() { ahead } else { at };
    ahead = at;
    let name = ahead.blanks().token().strip_suffix(b":").inspect(|_| at = ahead);
    if let Some((system, name)) = name.and_then(tracepoint) {
        return Parsed::Body(Body::Event(respell::named(system, name, at.blanks().0, scratch)));
    }
    let details = at.0.trim_ascii();
    let short =
        || Some(details).filter(|text| Frame::parse(text).is_some_and(|frame| frame.has_module));
    *frame = own_frame(at.0).or_else(short);
    if name.is_none() && frame.is_none() && !details.is_empty() {
        return Parsed::Unknown;
    }
    Parsed::Body(Body::Sample { name: name.unwrap_or(UNNAMED), period })
}

/// `LOST lost 12`, `SWITCH OUT preempt` or `SWITCH_CPU_WIDE IN prev pid/tid: 1/1`.
fn sideband(mut at: Cursor<'_>) -> Option<Body<'static>> {
    match at.token() {
        b"LOST" => Some(Body::Lost { count: at.until_text(b"lost").and(at.blanks().number()) }),
        b"SWITCH" | b"SWITCH_CPU_WIDE" => {
            let is_out = at.blanks().token() == b"OUT";
            let state =
                if at.blanks().eat(b"preempt") { TaskState::Runnable } else { TaskState::Sleeping };
            let other = at.until(b':').and(at.until(b'/')).and(at.small()).map(Tid);
            Some(Body::Switched { out: is_out.then_some(state), other })
        }
        _ => None,
    }
}
