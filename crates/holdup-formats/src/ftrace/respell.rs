//! Entries that are not printed as `key=value`, rewritten so, under the kernel's own field names.
//!
//! A view then asks for a field in one way, whether it reads text or binary records.

use super::Scratch;
use crate::Tracepoint;
use crate::text::Cursor;

/// An event that printed its name.
#[inline]
pub fn named<'a>(
    system: &'a [u8],
    name: &'a [u8],
    fields: &'a [u8],
    scratch: &'a mut Scratch,
) -> Tracepoint<'a> {
    let out = &mut scratch.fields;
    out.clear();
    let at = Cursor(fields);
    let respelled = match name {
        b"sched_switch" if !fields.starts_with(b"prev_comm=") => plugin_switch(at, out),
        b"sched_wakeup" | b"sched_wakeup_new" | b"sched_waking"
            if !fields.starts_with(b"comm=") =>
        {
            plugin_wakeup(at, out)
        }
        b"irq_noise" => noise(at, Some(("desc", "vector")), out),
        b"softirq_noise" => noise(at, Some(("name", "vector")), out),
        b"thread_noise" => noise(at, Some(("comm", "pid")), out),
        b"nmi_noise" | b"sample_threshold" => noise(at, None, out),
        b"sys_enter" | b"sys_exit" => raw_syscall(at, out),
        _ if name.starts_with(b"sys_exit_") => returned(at, out),
        _ => None,
    };
    Tracepoint::from_text(system, name, if respelled.is_some() { out } else { fields })
}

/// An entry that is known only by its shape.
pub fn unnamed<'a>(text: &'a [u8], scratch: &'a mut Scratch) -> Option<Tracepoint<'a>> {
    let Scratch { fields: out, name, .. } = scratch;
    out.clear();
    name.clear();
    let mut at = Cursor(text);
    if at.eat(b"sys_") {
        let call = at.symbol();
        let (prefix, fields): (&[u8], &[u8]) = if at.eat(b"(") {
            (b"sys_enter_", at.0.strip_suffix(b")")?)
        } else {
            at.blanks().expect(b"->")?;
            returned(at, out)?;
            (b"sys_exit_", out)
        };
        name.extend([prefix, call].into_iter().flatten());
        return Some(Tracepoint::from_text(b"syscalls", name, fields));
    }
    let name: &[u8] = if at.eat(b"#") {
        number(out, "seqnum", at.number()?);
        if at.blanks().eat(b"context") {
            timerlat(at, out).map(|()| b"timerlat")?
        } else {
            hwlat(at, out).map(|()| b"hwlat")?
        }
    } else {
        osnoise(at, out).map(|()| b"osnoise")?
    };
    Some(Tracepoint::from_text(b"ftrace", name, out))
}

fn text(out: &mut Vec<u8>, key: &str, value: &[u8]) {
    if !out.is_empty() {
        out.push(b' ');
    }
    out.extend_from_slice(key.as_bytes());
    out.push(b'=');
    out.extend_from_slice(value);
}

fn number(out: &mut Vec<u8>, key: &str, value: impl itoa::Integer) {
    text(out, key, itoa::Buffer::new().format(value).as_bytes());
}

/// `comm:pid [prio]`. The name may hold colons and brackets.
fn plugin_task(at: &mut Cursor<'_>, keys: [&str; 3], out: &mut Vec<u8>) -> Option<()> {
    let whole = at.0;
    memchr::memchr_iter(b'[', whole).find_map(|bracket| {
        let (comm, tid) = Cursor(&whole[..bracket]).task(b':')?;
        let mut ahead = Cursor(&whole[bracket + 1..]);
        let prio = ahead.until(b']')?;
        text(out, keys[0], comm);
        number(out, keys[1], tid.0);
        text(out, keys[2], prio);
        *at = ahead;
        Some(())
    })
}

/// `a:1 [120] S ==> b:2 [120]`
fn plugin_switch(mut at: Cursor<'_>, out: &mut Vec<u8>) -> Option<()> {
    plugin_task(&mut at, ["prev_comm", "prev_pid", "prev_prio"], out)?;
    text(out, "prev_state", at.until_text(b"==>")?.trim_ascii());
    out.extend_from_slice(b" ==>");
    plugin_task(&mut at, ["next_comm", "next_pid", "next_prio"], out)
}

/// `a:1 [120] CPU:001`
fn plugin_wakeup(mut at: Cursor<'_>, out: &mut Vec<u8>) -> Option<()> {
    plugin_task(&mut at, ["comm", "pid", "prio"], out)?;
    if at.until_text(b"CPU:").is_some() {
        text(out, "target_cpu", at.token());
    }
    Some(())
}

/// `local_timer:236 start 216.555065258 duration 2224232 ns`
fn noise(mut at: Cursor<'_>, source: Option<(&str, &str)>, out: &mut Vec<u8>) -> Option<()> {
    let start = memchr::memmem::rfind(at.0, b"start ")?;
    if let Some((name_key, id_key)) = source {
        let (name, id) = Cursor(&at.0[..start]).task(b':')?;
        text(out, name_key, name);
        number(out, id_key, id.0);
    }
    at.0 = &at.0[start + "start".len()..];
    number(out, "start", at.blanks().decimal(1_000_000_000)?);
    at.blanks().expect(b"duration")?;
    number(out, "duration", at.blanks().number()?);
    Some(())
}

/// `NR 0 (3, 7ffc, 1, 0, 0, 0)` or `NR 0 = 1`
fn raw_syscall(mut at: Cursor<'_>, out: &mut Vec<u8>) -> Option<()> {
    at.expect(b"NR")?;
    number(out, "id", at.blanks().integer()?);
    let key = if at.blanks().eat(b"=") { "ret" } else { "args" };
    text(out, key, at.blanks().0);
    Some(())
}

fn returned(mut at: Cursor<'_>, out: &mut Vec<u8>) -> Option<()> {
    number(out, "ret", at.blanks().integer()?);
    Some(())
}

/// `irq timer_latency 5151498 ns`
fn timerlat(mut at: Cursor<'_>, out: &mut Vec<u8>) -> Option<()> {
    let contexts: [&[u8]; 3] = [b"irq", b"thread", b"user-ret"];
    let context = at.blanks().token();
    number(out, "context", contexts.iter().position(|&known| known == context)?);
    at.blanks().expect(b"timer_latency")?;
    number(out, "timer_latency", at.blanks().number()?);
    at.blanks().expect(b"ns")
}

/// `inner/outer(us): 4211/5430 ts:1.2 count:91 nmi-total:3 nmi-count:1`
fn hwlat(mut at: Cursor<'_>, out: &mut Vec<u8>) -> Option<()> {
    at.expect(b"inner/outer(us):")?;
    number(out, "duration", at.blanks().number()?);
    at.expect(b"/")?;
    number(out, "outer_duration", at.blanks().number()?);
    while let Some(label) = at.blanks().until(b':') {
        let value = at.token();
        match label {
            b"count" => text(out, "count", value),
            b"nmi-total" => text(out, "nmi_total_ts", value),
            b"nmi-count" => text(out, "nmi_count", value),
            _ => {}
        }
    }
    Some(())
}

/// `250000 217320 13.07200 5332 162561 0 61 0 8`
fn osnoise(mut at: Cursor<'_>, out: &mut Vec<u8>) -> Option<()> {
    number(out, "runtime", at.number()?);
    number(out, "noise", at.blanks().number()?);
    at.blanks().number()?;
    at.fraction(1)?;
    for key in ["max_sample", "hw_count", "nmi_count", "irq_count", "softirq_count", "thread_count"]
    {
        number(out, key, at.blanks().number()?);
    }
    Some(())
}
