//! The `raw`, `hex` and `bin` layouts. The kernel has them for a few types, and prints only the
//! number of any other.

use std::io::Write;

use super::{Layout, make_safe};
use crate::digits::{decimal, hex};
use crate::event::{Role, print_message};
use crate::{Abi, Context, Raw};

/// 0 if the record lacks it.
#[inline]
pub fn field(raw: &Raw<'_>, name: &str) -> u64 {
    raw.int(name).unwrap_or(0) as u64
}

pub fn state_letter(raw: &Raw<'_>, name: &str) -> u8 {
    b"RSDTtXZPI".get(field(raw, name) as usize).copied().unwrap_or(b'?')
}

/// A value of so many bytes.
#[inline]
fn put(layout: Layout, abi: Abi, (value, size): (u64, usize), out: &mut Vec<u8>) {
    match layout {
        Layout::Bin => return abi.put(out, value, size),
        Layout::Hex => hex(out, value, 2 * size),
        _ => decimal(out, value, 0, b' '),
    }
    out.push(b' ');
}

#[inline]
fn columns(context: &Context<'_>, layout: Layout, abi: Abi, out: &mut Vec<u8>) {
    let (tid, cpu) = (context.tid.unwrap_or_default().0, context.cpu.unwrap_or_default().0);
    for column in [(tid.into(), 4), (cpu.into(), 4), (context.time.unwrap_or_default().0, 8)] {
        put(layout, abi, column, out);
    }
}

pub fn unknown(context: &Context<'_>, id: u16, layout: Layout, out: &mut Vec<u8>) {
    columns(context, layout, Abi::NATIVE, out);
    let _ = match layout {
        Layout::Raw => writeln!(out, "{id} ?"),
        Layout::Hex => writeln!(out),
        _ => Ok(()),
    };
}

pub fn print(context: &Context<'_>, raw: &Raw<'_>, layout: Layout, out: &mut Vec<u8>) {
    let (abi, role, get) = (raw.kernel.abi, raw.format.role, |name| field(raw, name));
    columns(context, layout, abi, out);
    match (role, layout) {
        (_, Layout::Raw) if readable(raw, out).is_some() => {}
        (Role::Function, _) => ["ip", "parent_ip"]
            .into_iter()
            .for_each(|name| put(layout, abi, (get(name), abi.long), out)),
        (Role::Wakeup | Role::Switch, _) => {
            let state = |name| match layout {
                Layout::Bin => get(name),
                _ if role == Role::Wakeup && name == "prev_state" => b'+'.into(),
                _ => state_letter(raw, name).into(),
            };
            let prev = [
                (get("prev_pid"), 4),
                (get("prev_prio"), 1),
                (state("prev_state"), 1),
                (get("next_cpu"), 4),
            ];
            // The hex layout prints the last letter from an `int`.
            let next = [
                (get("next_pid"), 4),
                (get("next_prio"), 1),
                (state("next_state"), if layout == Layout::Hex { 4 } else { 1 }),
            ];
            prev.into_iter().chain(next).for_each(|value| put(layout, abi, value, out));
        }
        _ => {
            out.extend_from_slice(b"type: ");
            decimal(out, raw.format.id.into(), 0, b' ');
            out.push(b'\n');
        }
    }
    if layout == Layout::Hex {
        out.push(b'\n');
    }
}

/// The `raw` layout's printers. `None` for a type that has none.
fn readable(raw: &Raw<'_>, out: &mut Vec<u8>) -> Option<()> {
    let get = |name| field(raw, name);
    let mut list = |names: &[&'static str]| {
        let values: Vec<_> = names.iter().map(|name| get(name).to_string()).collect();
        writeln!(out, "{}", values.join(" ")).ok()
    };
    match raw.format.role {
        Role::Osnoise => list(&[
            "runtime",
            "noise",
            "max_sample",
            "hw_count",
            "nmi_count",
            "irq_count",
            "softirq_count",
            "thread_count",
        ]),
        Role::Timerlat => list(&["seqnum", "context", "timer_latency"]),
        Role::Hwlat => {
            let [inner, outer, seconds, nanos, number] =
                ["duration", "outer_duration", "tv_sec", "tv_nsec", "seqnum"].map(get);
            writeln!(out, "{inner} {outer} {seconds} {nanos:09} {number}").ok()
        }
        Role::Function => {
            hex(out, get("ip"), 0);
            out.push(b' ');
            hex(out, get("parent_ip"), 0);
            writeln!(out).ok()
        }
        role @ (Role::Wakeup | Role::Switch) => {
            let [prev, prev_prio, cpu, next, next_prio] =
                ["prev_pid", "prev_prio", "next_cpu", "next_pid", "next_prio"].map(get);
            let before = char::from(if role == Role::Wakeup {
                b'+'
            } else {
                state_letter(raw, "prev_state")
            });
            let after = char::from(state_letter(raw, "next_state"));
            writeln!(out, "{prev} {prev_prio} {before} {cpu} {next} {next_prio} {after}").ok()
        }
        role @ (Role::Print | Role::Bprint | Role::Bputs) => {
            let (open, close) = if role == Role::Print { ("#", "") } else { (":", " :") };
            write!(out, "{open} {:x}{close} ", get("ip")).ok()?;
            let start = out.len();
            print_message(raw, out);
            make_safe(out, start, b"\t\n");
            Some(())
        }
        Role::RawData => {
            raw_data(raw, out);
            writeln!(out).ok()
        }
        _ => None,
    }
}

/// What was written to `trace_marker_raw`.
pub fn raw_data(raw: &Raw<'_>, out: &mut Vec<u8>) {
    let _ = write!(out, "# {:x} buf:", field(raw, "id"));
    for byte in raw.bytes("buf").unwrap_or_default() {
        let _ = write!(out, " {byte:02x}");
    }
}
