//! An event's first line, in perf trace's layout.

use std::io::{self, Write};

use holdup_model::{
    Argument, ArgumentValue, Ending, Name, Nanos, Space, Stacks, Syscall, Timestamp, TraceEventKind,
};

use super::Line;

pub const FRAME_INDENT: usize = 39;
const RESULT_COLUMN: usize = 102;
/// The errors that only ask the kernel to run the call again. A program never sees them.
const RESTARTS: std::ops::RangeInclusive<u16> = 512..=516;

/// Milliseconds with three decimals, right-aligned.
fn millis(time: Nanos, width: usize, out: &mut Vec<u8>) {
    let micros = time.0 / 1000;
    let mut digits = itoa::Buffer::new();
    let whole = digits.format(micros / 1000);
    out.resize(out.len() + width.saturating_sub(whole.len() + 4), b' ');
    out.extend_from_slice(whole.as_bytes());
    out.extend([
        b'.',
        b'0' + (micros / 100 % 10) as u8,
        b'0' + (micros / 10 % 10) as u8,
        b'0' + (micros % 10) as u8,
    ]);
}

pub fn head(
    line: &Line<'_>,
    origin: Timestamp,
    stacks: &Stacks,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    let at = line.event;
    let call = if let TraceEventKind::Call(call) = &at.kind { Some(call) } else { None };
    let duration = call.map_or(Nanos::ZERO, |call| call.duration);
    millis(at.time + if line.late { duration } else { Nanos::ZERO } - origin, 10, out);
    if call.is_some_and(|call| call.ending != Ending::NeverReturns) {
        out.extend_from_slice(b" (");
        millis(duration, 6, out);
        out.extend_from_slice(b" ms): ");
    } else {
        out.extend_from_slice(b" (         ): ");
    }
    write!(out, "{}/{} ", at.comm, at.tid)?;
    if let TraceEventKind::Fault { address, .. } = at.kind {
        let code = stacks.frames(at.stack).rev().find(|frame| frame.location.space == Space::User);
        let code = code.map(|frame| format!(" [{}]", frame.function())).unwrap_or_default();
        return writeln!(out, "{}{code} => {address:#x}", line.name);
    }
    if call.is_some_and(|call| line.late || call.began_before_trace) {
        out.extend_from_slice(b" ... [continued]: ");
    }
    out.extend_from_slice(line.name.as_bytes());
    out.push(b'(');
    for (index, argument) in line.arguments.iter().enumerate() {
        write!(out, "{}{}: ", if index > 0 { ", " } else { "" }, argument.name)?;
        value(argument, out)?;
    }
    out.push(b')');
    if let Some(call) = call {
        out.resize(out.len().max(RESULT_COLUMN), b' ');
        result(line, call, out)?;
    }
    out.push(b'\n');
    Ok(())
}

fn value(argument: &Argument, out: &mut Vec<u8>) -> io::Result<()> {
    let quoted = |text: &Name, cut: bool| {
        format!("\"{}\"{}", text.to_string().replace('"', "\\\""), if cut { "..." } else { "" })
    };
    match &argument.value {
        ArgumentValue::Signed(number) => write!(out, "{number}"),
        ArgumentValue::Unsigned(number) => write!(out, "{number}"),
        ArgumentValue::Hex(0) => write!(out, "0"),
        ArgumentValue::Hex(number) => write!(out, "{number:#x}"),
        ArgumentValue::Words(words) => write!(out, "{words}"),
        ArgumentValue::Text { text, cut } => write!(out, "{}", quoted(text, *cut)),
        ArgumentValue::Descriptor(fd, path) => write!(out, "{fd}<{path}>"),
        ArgumentValue::List { items, cut } => {
            let items = items
                .iter()
                .map(|(text, cut)| quoted(text, *cut))
                .chain(cut.then(|| "...".to_owned()));
            write!(out, "[{}]", items.collect::<Vec<_>>().join(", "))
        }
    }
}

fn result(line: &Line<'_>, call: &Syscall, out: &mut Vec<u8>) -> io::Result<()> {
    match (call.ending, line.error) {
        (Ending::NeverReturns, _) => write!(out, " = ?")?,
        (Ending::Unfinished, _) => write!(out, " = ? <in progress when tracing stopped>")?,
        (ending, Some((name, _)))
            if ending.errno().is_some_and(|errno| RESTARTS.contains(&errno)) =>
        {
            write!(out, " = ? {name} (Interrupted by a signal)")?;
        }
        (_, Some((name, meaning))) => write!(out, " = -1 {name} ({meaning})")?,
        (Ending::Returned(address), None) if line.returns_address => {
            write!(out, " = {address:#x}")?
        }
        (Ending::Returned(result), None) => write!(out, " = {result}")?,
    }
    let marks = [
        (call.restarted, " <restarted>"),
        (call.began_before_trace, " <began before tracing>"),
        (call.id.is_32_bit, " <32-bit>"),
    ];
    marks.iter().filter(|mark| mark.0).for_each(|mark| out.extend_from_slice(mark.1.as_bytes()));
    let Some(blocked) = &call.blocked else { return Ok(()) };
    if blocked.slept == Nanos::ZERO {
        return write!(out, " <waited {} for a CPU>", blocked.runnable);
    }
    write!(out, " <slept {}, waited {} for a CPU", blocked.slept, blocked.runnable)?;
    if let Some((waker, is_thread)) = &line.waker {
        write!(out, ", woken by {waker}")?;
        if let Some(tid) =
            blocked.waker.as_ref().and_then(|waker| waker.0.tid).filter(|_| *is_thread)
        {
            write!(out, "/{tid}")?;
        }
    }
    write!(out, ">")
}
