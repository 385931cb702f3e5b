//! What follows the context columns in the text layouts: one printer for each type of entry.

use std::io::Write;

use holdup_model::{Nanos, Space};

use super::numeric::{field, state_letter};
use super::{Layout, Options, columns, make_safe};
use crate::digits::{decimal, hex};
use crate::event::{Role, print_message};
use crate::{Body, Handover, Place, Raw, Record, Tracepoint};

/// Appends the entry and its newline. As in the kernel, a `trace_printk` may have none.
#[inline]
pub fn print(record: &Record<'_>, options: &Options, out: &mut Vec<u8>) {
    let start = out.len();
    match (record.body, &record.raw) {
        (Body::Function { function, caller, .. }, Some(raw)) => {
            symbol(raw, field(raw, "ip"), Some(function), options, out);
            if caller.is_some() {
                out.extend_from_slice(b" <-");
                symbol(raw, field(raw, "parent_ip"), caller, options, out);
            }
            if let Some(times) = crate::calls::repeats(record) {
                out.extend_from_slice(format!(" (repeats: {times})").as_bytes());
            }
        }
        (Body::Function { function, caller, .. }, None)
            if record.text.starts_with(b"function:") =>
        {
            out.extend_from_slice(function.name);
            out.extend(caller.iter().flat_map(|caller| [b" <-", caller.name]).flatten());
        }
        (
            Body::Enter { .. }
            | Body::Leaf { .. }
            | Body::Exit { .. }
            | Body::InterruptEntry
            | Body::InterruptExit,
            _,
        ) => {
            call(record, out);
        }
        (Body::Stack { space, frames }, _) => return stack(record, space, frames, options, out),
        (Body::Print { .. }, Some(raw)) => {
            symbol(raw, field(raw, "ip"), None, options, out);
            out.extend_from_slice(b": ");
            make_safe(out, start, b"");
            return message(record, out);
        }
        (Body::Wakeup(to), Some(raw)) => handover(raw, &to, "  +", out),
        (Body::Switch(to), Some(raw)) => handover(raw, &to, "==>", out),
        (Body::Event(_), Some(raw)) => binary_event(raw, options, out),
        (Body::Event(event), None) => text_event(&event, record.text, out),
        (Body::Unknown { id }, _) => _ = write!(out, "Unknown type {id}"),
        (Body::Sample { name, period }, _) => {
            out.extend_from_slice(name);
            let _ = write!(out, ": period={}", period.unwrap_or(1));
        }
        (Body::Switched { out: Some(state), .. }, _) => {
            _ = write!(out, "switch: out state={state:?}")
        }
        (Body::Switched { out: None, .. }, _) => out.extend_from_slice(b"switch: in"),
        _ => out.extend_from_slice(record.text),
    }
    let has_newline = record.raw.is_some_and(|raw| raw.format.has_newline);
    make_safe(out, start, if has_newline { b"\t\n" } else { b"\t" });
    out.push(b'\n');
}

/// A marker's or a `trace_printk`'s own text.
pub fn message(record: &Record<'_>, out: &mut Vec<u8>) {
    let start = out.len();
    match (record.body, &record.raw) {
        (_, Some(raw)) => print_message(raw, out),
        (Body::Print { text }, None) => out.extend(text.iter().chain(b"\n")),
        _ => {}
    }
    make_safe(out, start, b"\t\n");
}

/// `known` saves looking the address up.
#[inline]
fn symbol(
    raw: &Raw<'_>,
    address: u64,
    known: Option<Place<'_>>,
    options: &Options,
    out: &mut Vec<u8>,
) {
    match known {
        _ if address == 0 => return out.push(b'0'),
        _ if options.symbol_offsets => raw.kernel.print_symbol(address, true, out),
        Some(place) => out.extend_from_slice(place.name),
        None => match raw.kernel.symbols().nearest(address) {
            Some((symbol, _)) => out.extend_from_slice(symbol.name.as_bytes()),
            None => _ = write!(out, "{address:#010x}"),
        },
    }
    if options.symbol_addresses {
        bracketed(raw, address, out);
    }
}

fn bracketed(raw: &Raw<'_>, address: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(b" <");
    hex(out, address, 2 * raw.kernel.abi.long);
    out.push(b'>');
}

fn stack(
    record: &Record<'_>,
    space: Space,
    frames: &[Place<'_>],
    options: &Options,
    out: &mut Vec<u8>,
) {
    /// What the kernel stores in place of a return address in code that ftrace generated.
    const TRAMPOLINE: u64 = i32::MAX as u64;
    out.extend_from_slice(if space == Space::User {
        b"<user stack trace>\n"
    } else {
        b"<stack trace>\n"
    });
    let mut addresses = record.raw.iter().flat_map(Raw::frames);
    for &frame in frames {
        out.extend_from_slice(b" => ");
        let start = out.len();
        match (record.raw.as_ref().zip(addresses.next()), space) {
            (Some((_, TRAMPOLINE)), Space::Kernel) => out.extend_from_slice(b"[FTRACE TRAMPOLINE]"),
            (Some((raw, address)), Space::Kernel) => {
                symbol(raw, address, Some(frame), options, out)
            }
            (Some((raw, address)), Space::User) => {
                let file = raw
                    .kernel
                    .user_file(field(raw, "tgid") as u32, address)
                    .filter(|_| options.user_objects);
                if let Some((path, offset)) = file {
                    out.extend_from_slice(path);
                    let _ = write!(out, "[+{offset:#x}]");
                }
                if file.is_none() || options.symbol_addresses {
                    bracketed(raw, address, out);
                }
            }
            (None, Space::Kernel) => out.extend_from_slice(frame.name),
            (None, Space::User) if frame.module.is_empty() => {
                out.extend([b" <", frame.name, b">"].into_iter().flatten())
            }
            (None, Space::User) => {
                out.extend([frame.module, b"[+", frame.name, b"]"].into_iter().flatten())
            }
        }
        make_safe(out, start, b"");
        out.push(b'\n');
    }
}

/// function_graph's CPU, duration and call columns.
fn call(record: &Record<'_>, out: &mut Vec<u8>) {
    const DURATION_WIDTH: usize = 14;
    let (function, args, depth, duration, end): (_, &[u8], _, _, &[u8]) = match record.body {
        Body::Enter { function, args, depth } => (Some(function), args, depth, None, b") {"),
        Body::Leaf { function, args, depth, duration } => {
            (Some(function), args, depth, duration, b");")
        }
        Body::Exit { function, depth, duration } => (function, b"", depth, duration, b""),
        Body::InterruptEntry => return out.extend_from_slice(b"  ==========> |"),
        _ => return out.extend_from_slice(b"  <========== |"),
    };
    decimal(out, record.context.cpu.unwrap_or_default().0.into(), 2, b' ');
    out.extend_from_slice(b") ");
    let column = out.len();
    if let Some(duration) = duration {
        out.extend_from_slice(&[columns::mark(duration), b' ']);
        microseconds(duration, out);
        out.extend_from_slice(b" us ");
    }
    out.resize(out.len().max(column + DURATION_WIDTH), b' ');
    out.push(b'|');
    out.resize(out.len() + 2 + 2 * depth.unwrap_or(0).min(512) as usize, b' ');
    let parts: &[&[u8]] = match function {
        Some(function) if end.is_empty() => &[b"} /* ", function.name, b" */"],
        Some(function) => &[function.name, b"(", args, end],
        None => &[b"}"],
    };
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// With as many decimals as fit in seven digits.
fn microseconds(duration: Nanos, out: &mut Vec<u8>) {
    let start = out.len();
    decimal(out, duration.0 / 1_000, 0, b' ');
    if out.len() - start < 7 {
        out.push(b'.');
        decimal(out, duration.0 % 1_000, 3, b'0');
        out.truncate(start + 8);
    }
}

fn handover(raw: &Raw<'_>, to: &Handover<'_>, arrow: &str, out: &mut Vec<u8>) {
    let Handover { prev, prev_prio, next, next_prio, next_cpu, next_comm } = to;
    let [prev_state, next_state] =
        ["prev_state", "next_state"].map(|name| char::from(state_letter(raw, name)));
    let _ = write!(
        out,
        " {prev:7}:{prev_prio:3}:{prev_state} {arrow} [{next_cpu:03}] {next:7}:{next_prio:3}:{next_state} "
    );
    out.extend_from_slice(if next_comm.is_empty() { b"<...>" } else { next_comm });
}

/// The kernel's own text stays. Other tools' gets the kernel's `name: fields`.
fn text_event(event: &Tracepoint<'_>, text: &[u8], out: &mut Vec<u8>) {
    let has_own_shape = matches!(event.system, b"ftrace" | b"syscalls")
        && !text.windows(event.name.len()).any(|part| part == event.name);
    if has_own_shape || text.starts_with(event.name) && !event.name.starts_with(b"sched_") {
        return out.extend_from_slice(text);
    }
    [event.name, b": ", &event.text()].iter().for_each(|part| out.extend_from_slice(part));
}

#[inline]
fn binary_event(raw: &Raw<'_>, options: &Options, out: &mut Vec<u8>) {
    let (name, get) = (&raw.format.name, |name| field(raw, name));
    let _ = match raw.format.role {
        Role::SyscallEnter => {
            let _ = write!(out, "sys_{}(", &name["sys_enter_".len()..]);
            for (index, argument) in raw.format.own_fields().skip(1).enumerate() {
                out.extend_from_slice(if index > 0 { b", " } else { b"" });
                if options.layout == Layout::Verbose {
                    out.extend(argument.declared.iter().chain(b" "));
                }
                out.extend_from_slice(argument.name.as_bytes());
                out.extend_from_slice(b": ");
                hex(
                    out,
                    raw.kernel.abi.uint(raw.data, argument.offset, argument.size).unwrap_or(0),
                    0,
                );
            }
            write!(out, ")")
        }
        Role::SyscallExit => {
            let returned = get("ret") & u64::MAX >> (64 - 8 * raw.kernel.abi.long);
            write!(out, "sys_{} -> {returned:#x}", &name["sys_exit_".len()..])
        }
        Role::RawData => return super::numeric::raw_data(raw, out),
        Role::Timerlat => {
            let context =
                ["irq", "thread", "user-ret"].get(get("context") as usize).unwrap_or(&"?");
            write!(
                out,
                "#{:<5} context {context:>6} timer_latency {:9} ns",
                get("seqnum"),
                get("timer_latency")
            )
        }
        Role::Osnoise => {
            let (runtime, noise) = (get("runtime"), get("noise"));
            let available = runtime
                .saturating_sub(noise)
                .saturating_mul(10_000_000)
                .checked_div(runtime)
                .unwrap_or(0);
            let (whole, part) = (available / 100_000, available % 100_000);
            let _ = write!(out, "{runtime} {noise:10} {whole:3}.{part:05} {:7}", get("max_sample"));
            let counts = ["hw_count", "nmi_count", "irq_count", "softirq_count", "thread_count"];
            counts.into_iter().try_for_each(|count| write!(out, " {:6}", get(count)))
        }
        Role::Hwlat => {
            let [number, inner, outer, seconds, nanos, count] =
                ["seqnum", "duration", "outer_duration", "tv_sec", "tv_nsec", "count"].map(get);
            let _ = write!(
                out,
                "#{number:<5} inner/outer(us): {inner:4}/{outer:<5} ts:{seconds}.{nanos:09} count:{count}"
            );
            match get("nmi_count") {
                0 => Ok(()),
                nmis => write!(out, " nmi-total:{} nmi-count:{nmis}", get("nmi_total_ts")),
            }
        }
        _ => {
            out.extend_from_slice(name.as_bytes());
            out.extend_from_slice(b": ");
            return raw.print(out);
        }
    };
}
