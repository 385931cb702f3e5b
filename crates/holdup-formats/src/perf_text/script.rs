//! `perf script`: `COMM PID/TID [CPU] TIME: PERIOD EVENT: DETAILS`.

use holdup_model::{Cpu, Pid, TaskState, Tid};

use super::Parsed;
use crate::ftrace::{Scratch, respell};
use crate::perf_data::sample_time;
use crate::text::Cursor;
use crate::{Body, Context};

/// The context, and what follows the time.
pub fn context(line: &[u8]) -> Option<(Context<'_>, &[u8])> {
    const NAME_REACH: usize = 24;
    let starts = (1..line.len().min(2 * NAME_REACH)).filter(|&at| {
        line[at - 1].is_ascii_whitespace() && (line[at].is_ascii_digit() || line[at] == b'-')
    });
    starts.into_iter().find_map(|start| {
        let mut at = Cursor(&line[start..]);
        // A thread that has exited has the id -1.
        let first = u32::try_from(at.integer()?).ok();
        let (pid, tid) =
            if at.eat(b"/") { (first, at.integer()?.try_into().ok()) } else { (None, first) };
        at.peek().filter(u8::is_ascii_whitespace)?;
        let mut cpu = None;
        if at.blanks().eat(b"[") {
            cpu = at.integer()?.try_into().ok().map(Cpu);
            at.expect(b"]")?;
        }
        let seconds = at.blanks().number()?.saturating_mul(1_000_000_000);
        let time = sample_time(seconds.saturating_add(at.fraction(1_000_000_000)?));
        at.expect(b":")?;
        let comm = line[..start].trim_ascii_end();
        let context =
            Context { time, cpu, tid: tid.map(Tid), pid: pid.map(Pid), comm, flags: None };
        Some((context, at.blanks().0))
    })
}

/// A sample without a call chain has its one frame on its own line, and that goes to `frame`.
pub fn body<'a: 'b, 'b>(
    text: &'a [u8],
    frame: &mut Option<&'a [u8]>,
    scratch: &'b mut Scratch,
) -> Parsed<'b> {
    let mut at = Cursor(text);
    if at.eat(b"PERF_RECORD_") {
        return sideband(at).map_or(Parsed::Nothing, Parsed::Body);
    }
    let period = at.number();
    let Some(name) = at.blanks().token().strip_suffix(b":") else { return Parsed::Unknown };
    let details = at.blanks().0;
    let mut parts = Cursor(name);
    if let Some(system) = parts.until(b':')
        && !system.contains(&b'/')
        && !parts.0.iter().all(|modifier| b"ukhpPGHSDIWeb".contains(modifier))
    {
        return Parsed::Body(Body::Event(respell::named(system, parts.0, details, scratch)));
    }
    *frame = Some(details).filter(|details| !details.is_empty());
    Parsed::Body(Body::Sample { name, period })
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
