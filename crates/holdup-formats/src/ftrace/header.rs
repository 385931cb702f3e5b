//! The lines that describe a trace. Old kernels print some of them without `#`.

use holdup_model::{Cpu, Name, Nanos};

use crate::text::Cursor;
use crate::{Header, HeaderTask, Place};

/// Adds what the line says to `header`, if it says anything.
pub fn parse(line: &[u8], header: &mut Header) -> Option<()> {
    let mut at = Cursor(line);
    at.take_while(|byte| matches!(byte, b'#' | b'|' | b' ' | b'\t'));
    let name = |bytes| Some(Name::from_bytes(bytes));
    if at.eat(b"tracer:") {
        header.tracer = name(at.blanks().token());
    } else if at.eat(b"entries-in-buffer/entries-written:") {
        header.entries = Some(entries(at.blanks())?);
    } else if at.eat(b"latency:") {
        latency(at, header)?;
    } else if at.eat(b"task:") {
        header.task = Some(task(at)?);
    } else if at.eat(b"=>") {
        let slot = match at.blanks().token() {
            b"started" => &mut header.started_at,
            b"ended" => &mut header.ended_at,
            _ => return None,
        };
        at.blanks().expect(b"at:")?;
        *slot = name(Place::take(at.blanks()).name);
    } else {
        let tracer = at.token();
        at.blanks().expect(b"latency")?;
        at.blanks().expect(b"trace")?;
        at.until_text(b" on ")?;
        (header.tracer, header.kernel) = (name(tracer), name(at.blanks().token()));
    }
    Some(())
}

fn entries(at: &mut Cursor<'_>) -> Option<(u64, u64)> {
    let kept = at.number()?;
    at.expect(b"/")?;
    Some((kept, at.number()?))
}

/// `208 us, #15/15, CPU#1 | (M:preempt_rt VP:0, ...`
fn latency(mut at: Cursor<'_>, header: &mut Header) -> Option<()> {
    let latency = Nanos::from_micros(at.blanks().number()?);
    at.until(b'#')?;
    let counts = entries(&mut at)?;
    at.until(b'#')?;
    header.cpu = Some(Cpu(at.small()?));
    (header.latency, header.entries) = (Some(latency), Some(counts));
    if at.until_text(b"M:").is_some() {
        header.preemption = Some(Name::from_bytes(at.token()));
    }
    Some(())
}

/// `ktimers/1-31 (uid:0 nice:0 policy:1 rt_prio:1)`
fn task(at: Cursor<'_>) -> Option<HeaderTask> {
    let (name, rest) = at.0.split_at(memchr::memmem::rfind(at.0, b"(uid:")?);
    let (comm, tid) = Cursor(name).task(b'-')?;
    let mut at = Cursor(rest);
    let mut after = |label: &[u8]| at.until_text(label).and_then(|_| at.integer());
    Some(HeaderTask {
        comm: Name::from_bytes(comm),
        tid,
        uid: after(b"uid:")? as u32,
        nice: after(b"nice:")? as i32,
        policy: after(b"policy:")? as u32,
        rt_prio: after(b"rt_prio:")? as u32,
    })
}

/// Legends, rules, and what trace-cmd, atrace and the kernel's dump print around a trace.
pub fn is_decoration(line: &[u8]) -> bool {
    const OPENINGS: [&str; 7] = [
        "cpus=",
        "version =",
        "TRACE:",
        "capturing trace",
        "Dumping ftrace buffer",
        "(ftrace buffer empty)",
        "```",
    ];
    // `#` is also the mark of a duration over a millisecond.
    line.strip_prefix(b"#").is_some_and(|rest| Cursor(rest).blanks().number().is_none())
        || line.iter().all(|&byte| byte == b'-')
        || OPENINGS.iter().any(|opening| line.starts_with(opening.as_bytes()))
        || line.starts_with(b"CPU ") && line.ends_with(b"is empty")
}
