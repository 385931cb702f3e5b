//! `perf trace`: `TIME (DURATION): COMM/TID name(args) = result`, its tracepoints, and its summary.

use holdup_model::{Nanos, Tid, Timestamp};

use super::Parsed;
use crate::ftrace::{Scratch, respell};
use crate::text::{Cursor, is_word};
use crate::{Body, Context};

const MILLISECOND: u64 = 1_000_000;

/// The context, and all that follows the time.
pub fn context(line: &[u8]) -> Option<(Context<'_>, &[u8])> {
    let mut at = Cursor(line);
    let mut time = None;
    if !at.eat(b"?") {
        let whole = at.number()?.saturating_mul(MILLISECOND);
        time = Some(Timestamp(whole.saturating_add(at.fraction(MILLISECOND)?)));
    }
    let rest = at.blanks().0;
    let Line { comm, tid, .. } = Line::parse(rest)?;
    Some((Context { time, tid, comm, ..Context::default() }, rest))
}

struct Line<'a> {
    duration: Option<Nanos>,
    comm: &'a [u8],
    tid: Option<Tid>,
    event: Cursor<'a>,
}

impl<'a> Line<'a> {
    fn parse(text: &'a [u8]) -> Option<Self> {
        let mut at = Cursor(text);
        let mut duration = None;
        if at.eat(b"(") {
            duration = at.blanks().decimal(MILLISECOND).map(Nanos);
            at.until(b')')?;
            at.expect(b":")?;
        }
        let text = at.blanks().0;
        if starts_event(at) {
            return Some(Self { duration, comm: b"", tid: None, event: at });
        }
        let slashes = memchr::memchr_iter(b'/', &text[..text.len().min(24)]);
        [0].into_iter().chain(slashes.map(|slash| slash + 1)).find_map(|id| {
            let mut event = Cursor(&text[id..]);
            let tid = Some(Tid(event.small()?));
            event.expect(b" ")?;
            let comm =
                if tid == Some(Tid::IDLE) { b"swapper" } else { &text[..id.saturating_sub(1)] };
            starts_event(*event.blanks()).then_some(Self { duration, comm, tid, event })
        })
    }
}

fn starts_event(mut at: Cursor<'_>) -> bool {
    let name = at.take_while(is_word);
    match name {
        [] => at.eat(b"... [continued]"),
        b"minfault" | b"majfault" => true,
        _ if at.eat(b":") => {
            !at.take_while(is_word).is_empty() && matches!(at.peek(), Some(b'(' | b':'))
        }
        _ => at.eat(b"("),
    }
}

#[derive(Default)]
pub struct State {
    /// A summary that follows single calls repeats them.
    has_calls: bool,
    in_summary: bool,
    fields: Vec<u8>,
}

impl State {
    /// Whether the line has no place in a summary or a report of lost events.
    pub fn is_silent(&mut self, line: &[u8]) -> bool {
        matches!(self.other(line), Parsed::Unknown)
    }

    /// `text` is what follows the time if `is_event`, and else a whole line.
    pub fn body<'a>(
        &'a mut self,
        text: &'a [u8],
        is_event: bool,
        scratch: &'a mut Scratch,
    ) -> Parsed<'a> {
        let Some(Line { duration, event: mut at, .. }) = Line::parse(text).filter(|_| is_event)
        else {
            return self.other(text);
        };
        at.eat(b"... [continued]:");
        let name = at.blanks().take_while(is_word);
        if at.eat(b":") {
            let event = at.take_while(is_word);
            let fields = match at.0 {
                [b'(', listed @ .., b')'] => self.pairs(event, listed),
                other => other.get(1..).unwrap_or_default(),
            };
            return Parsed::Body(Body::Event(respell::named(name, event, fields, scratch)));
        }
        if at.peek() != Some(b'(') {
            return Parsed::Body(Body::Sample { name, period: None });
        }
        // A call that another thread's line interrupted is counted where it is continued.
        if at.0.ends_with(b"...") {
            return Parsed::Nothing;
        }
        let Some(sign) = memchr::memmem::rfind(at.0, b"= ") else { return Parsed::Unknown };
        let mut result = Cursor(&at.0[sign + 1..]);
        let errors = result.blanks().token().starts_with(b"-").into();
        let (error, extremes) = (result.blanks().token(), duration.zip(duration));
        self.has_calls = true;
        Parsed::Body(Body::Syscalls { name, calls: 1, errors, error, time: duration, extremes })
    }

    /// From `a: "x", b: 2 (name)` to `a=x b=2 (name)`. perf leaves out the fields that are zero.
    fn pairs(&mut self, event: &[u8], listed: &[u8]) -> &[u8] {
        self.fields.clear();
        let mut at = Cursor(listed);
        while let Some(key) = at.blanks().until(b':') {
            let value = if at.blanks().eat(b"\"") {
                let quoted = at.until(b'"').unwrap_or_default();
                at.until(b',');
                quoted
            } else {
                at.until(b',').unwrap_or_else(|| std::mem::take(&mut at.0))
            };
            if key == b"next_comm" {
                self.add_zeros(&["prev_pid=", "prev_state="]);
                self.fields.extend(b"==> ");
            }
            self.fields.extend([key, b"=", value, b" "].into_iter().flatten());
        }
        if event == b"sched_switch" {
            self.add_zeros(&["next_pid="]);
        }
        self.fields.trim_ascii_end()
    }

    fn add_zeros(&mut self, keys: &[&str]) {
        for key in keys {
            if memchr::memmem::find(&self.fields, key.as_bytes()).is_none() {
                // An id belongs right after the name, and before the priority.
                let prio = memchr::memmem::rfind(&self.fields, b"_prio=")
                    .filter(|_| key.ends_with("pid="));
                let at = prio.map_or(self.fields.len(), |prio| prio.saturating_sub(4));
                self.fields.splice(at..at, key.bytes().chain(*b"0 "));
            }
        }
    }

    fn other<'a>(&mut self, line: &'a [u8]) -> Parsed<'a> {
        let mut at = Cursor(line);
        if at.eat(b"LOST ") && line.ends_with(b"events!") {
            return Parsed::Body(Body::Lost { count: at.number() });
        }
        let name = at.token();
        let is_heading = line.starts_with(b"Summary of events")
            || name == b"syscall" && at.blanks().eat(b"calls");
        self.in_summary |= is_heading;
        if !self.in_summary {
            return Parsed::Unknown;
        }
        match summary_row(name, at) {
            Some(row) if !self.has_calls => Parsed::Body(row),
            Some(_) => Parsed::Nothing,
            None if is_heading
                || matches!(name, b"(msec)" | [b'-', b'-', ..])
                || line.ends_with(b"%")
                || line.ends_with(b"msec") =>
            {
                Parsed::Nothing
            }
            None => Parsed::Unknown,
        }
    }
}

/// `read 10 1 12.345 ...`: calls, errors (since 5.5), then total, least, mean and most milliseconds.
fn summary_row<'a>(name: &'a [u8], mut at: Cursor<'_>) -> Option<Body<'a>> {
    let calls = at.blanks().number()?;
    let mut ahead = *at.blanks();
    let errors = ahead.number().filter(|_| ahead.peek() != Some(b'.')).inspect(|_| at = ahead);
    let [total, min, _mean, max] = [(); 4].map(|()| at.blanks().decimal(MILLISECOND).map(Nanos));
    let (errors, error) = (errors.unwrap_or(0), b"[unknown]");
    Some(Body::Syscalls { name, calls, errors, error, time: Some(total?), extremes: min.zip(max) })
}
