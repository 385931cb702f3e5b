//! The context columns of the three text layouts, and a latency trace's header.

use std::io::Write;

use holdup_model::Nanos;

use crate::digits::{decimal, fill, hex};
use crate::{Context, Header};

/// The mark for a delay longer than each of these.
const MARKS: [(u64, u8); 6] = [
    (1_000_000_000, b'$'),
    (100_000_000, b'@'),
    (10_000_000, b'*'),
    (1_000_000, b'#'),
    (100_000, b'!'),
    (10_000, b'+'),
];

pub fn mark(delay: Nanos) -> u8 {
    MARKS.iter().find(|mark| delay.0 > mark.0).map_or(b' ', |mark| mark.1)
}

#[inline]
fn right_aligned(out: &mut Vec<u8>, text: &[u8], width: usize) {
    fill(out, width.saturating_sub(text.len()), b' ');
    out.extend_from_slice(text);
}

/// `-PID` and a space, left-aligned.
#[inline]
fn thread(context: &Context<'_>, out: &mut Vec<u8>) {
    out.push(b'-');
    let end = out.len() + 7;
    decimal(out, context.tid.unwrap_or_default().0.into(), 0, b' ');
    fill(out, end.saturating_sub(out.len()) + 1, b' ');
}

/// The default layout's first column.
pub fn task(context: &Context<'_>, out: &mut Vec<u8>) {
    right_aligned(out, context.comm, 16);
    thread(context, out);
}

/// The default layout's other columns.
#[inline]
pub fn default(context: &Context<'_>, out: &mut Vec<u8>) {
    out.push(b'[');
    match context.cpu {
        Some(cpu) => decimal(out, cpu.0.into(), 3, b'0'),
        None => out.extend_from_slice(b"---"),
    }
    out.extend_from_slice(b"] ");
    if let Some(flags) = context.flags {
        out.extend_from_slice(&flags.columns());
    }
    out.push(b' ');
    let micros = Nanos(context.time.unwrap_or_default().0).micros();
    decimal(out, micros / 1_000_000, 5, b' ');
    out.push(b'.');
    decimal(out, micros % 1_000_000, 6, b'0');
    out.extend_from_slice(b": ");
}

pub fn latency(context: &Context<'_>, since: Nanos, until_next: Nanos, out: &mut Vec<u8>) {
    // The kernel cuts bytes, and we stop before half a character.
    let is_boundary = |&at: &usize| context.comm.get(at).is_none_or(|byte| byte & 0xc0 != 0x80);
    let end = (0..=context.comm.len().min(8)).rfind(is_boundary).unwrap_or(0);
    right_aligned(out, &context.comm[..end], 8);
    thread(context, out);
    decimal(out, context.cpu.unwrap_or_default().0.into(), 3, b' ');
    if let Some(flags) = context.flags {
        out.extend_from_slice(&flags.columns());
    }
    out.push(b' ');
    decimal(out, since.micros(), 4, b' ');
    out.extend_from_slice(&[b'u', b's', mark(Nanos::from_micros(until_next.micros())), b':', b' ']);
}

pub fn verbose(
    context: &Context<'_>,
    index: u64,
    since: Nanos,
    until_next: Nanos,
    out: &mut Vec<u8>,
) {
    let flags = context.flags.unwrap_or_default();
    right_aligned(out, context.comm, 16);
    let numbers = [
        (context.tid.unwrap_or_default().0, 7),
        (context.cpu.unwrap_or_default().0, 3),
        (flags.bits.into(), 0),
    ];
    for (number, width) in numbers {
        out.push(b' ');
        decimal(out, number.into(), width, b' ');
    }
    let stamp = Nanos(context.time.unwrap_or_default().0).micros();
    for (before, number) in [(" ", flags.preempt_depth().into()), (" ", index), (" [", stamp)] {
        out.extend_from_slice(before.as_bytes());
        hex(out, number, 8);
    }
    for (before, length) in [("] ", since), ("ms (+", until_next)] {
        out.extend_from_slice(before.as_bytes());
        decimal(out, length.micros() / 1_000, 0, b' ');
        out.push(b'.');
        decimal(out, length.micros() % 1_000, 3, b'0');
    }
    out.extend_from_slice(b"ms): ");
}

/// The lines that say something, without the legend.
pub fn header(header: &Header, out: &mut Vec<u8>) {
    let [tracer, kernel, model] = [&header.tracer, &header.kernel, &header.preemption]
        .map(|name| name.clone().unwrap_or_default());
    let (kept, written) = header.entries.unwrap_or_default();
    let (latency, cpu) =
        (header.latency.unwrap_or_default().micros(), header.cpu.unwrap_or_default());
    let _ = writeln!(out, "# tracer: {tracer}\n# {tracer} latency trace v1.1.5 on {kernel}");
    let _ = writeln!(out, "# latency: {latency} us, #{kept}/{written}, CPU#{cpu} | (M:{model} )");
    if let Some(task) = &header.task {
        let crate::HeaderTask { comm, tid, uid, nice, policy, rt_prio } = task;
        let _ = writeln!(
            out,
            "#    | task: {comm}-{tid} (uid:{uid} nice:{nice} policy:{policy} rt_prio:{rt_prio})"
        );
    }
    for (label, place) in [("started at:", &header.started_at), ("ended at:  ", &header.ended_at)] {
        if let Some(place) = place {
            let _ = writeln!(out, "#  => {label} {place}");
        }
    }
}
