//! A cause in one sentence.

use holdup_analysis::why::{Cause, CauseKind, Detail, Unknown, WaitedOn};
use holdup_model::{ObjectKind, Stacks};

use super::{object, place};

const WIDEST_TITLE: usize = 64;

/// Ctrl-C ends a wait too, without being what the thread waited for.
pub(super) fn is_signalled(cause: &Cause, stacks: &Stacks) -> bool {
    let mut frames = cause.by.iter().flat_map(|by| stacks.frames(by.stack));
    frames.any(|frame| frame.function().as_str().starts_with("complete_signal"))
}

/// The title that a server has given the last link's process, such as `nginx: worker process`.
pub(super) fn process_title(cause: &Cause) -> Option<String> {
    let command = cause.end().command.as_ref().filter(|_| place::is_title(cause.end()))?;
    Some(place::shorten(&command.to_string(), WIDEST_TITLE))
}

pub fn of(cause: &Cause, stacks: &Stacks) -> String {
    let end = cause.end();
    let who =
        process_title(cause).map_or_else(|| end.comm.to_string(), |title| format!("\"{title}\""));
    let at = place::innermost(stacks, end.stack)
        .map(|function| format!(" in {function}"))
        .unwrap_or_default();
    let mut sentence = match cause.detail {
        Some(detail) => format!("{who} {}", with_detail(cause, detail, &at)),
        None => {
            // A client that has been named is not named again by its socket.
            let is_named =
                |on: &&WaitedOn| cause.kind == CauseKind::Outside && on.kind == ObjectKind::Client;
            let on = end.on.as_ref().filter(|on| !is_named(on));
            let on = on.map(|on| format!(", {}", object::phrase(on))).unwrap_or_default();
            format!("{who} {}{on}", by_kind(cause, &at, stacks))
        }
    };
    sentence.extend(cause.runs.map(|runs| format!(", {runs} runs")));
    sentence.extend(cause.for_other.then_some(", for another request"));
    sentence.extend(cause.inferred.then_some(" (inferred)"));
    if cause.idle { format!("Idle: {sentence}") } else { sentence }
}

fn by(cause: &Cause) -> String {
    cause.by.as_ref().map(|by| by.comm.to_string()).unwrap_or_default()
}

fn by_kind(cause: &Cause, at: &str, stacks: &Stacks) -> String {
    let by = by(cause);
    match cause.kind {
        CauseKind::Running => format!("ran{at}"),
        CauseKind::Runnable => match by.as_str() {
            "[idle]" => "waited for an idle CPU to pick it up".to_owned(),
            "[unknown]" => "waited for a CPU".to_owned(),
            _ if by == cause.end().comm.to_string() => {
                format!("waited for a CPU that another {by} had")
            }
            _ => format!("waited for a CPU that {by} had"),
        },
        CauseKind::Timer => format!("slept on a timer{at}"),
        CauseKind::Disk => format!("waited for the disk{at}"),
        CauseKind::Net => format!("waited for the network{at}"),
        CauseKind::Irq => format!("waited for the interrupt {by}{at}"),
        CauseKind::Outside if is_signalled(cause, stacks) => {
            format!("waited{at} until a signal from {by}")
        }
        CauseKind::Outside => format!("waited{at} for {by}, which was not traced"),
        CauseKind::Unknown(Unknown::StillBlocked) => format!("was still blocked{at} at the end"),
        CauseKind::Unknown(Unknown::NoWakeup) => format!("waited{at}; the trace lacks the wakeup"),
        CauseKind::Unknown(Unknown::Lost) => "is unaccounted for: events are missing".to_owned(),
        CauseKind::Unknown(Unknown::Ambiguous) => {
            "served others too, and the trace cannot say what this request waited for".to_owned()
        }
    }
}

fn with_detail(cause: &Cause, detail: Detail, at: &str) -> String {
    let on = cause.end().on.as_ref();
    let object = on.map(|on| format!(" {}", object::phrase(on))).unwrap_or_default();
    match detail {
        Detail::Timeout => {
            let what = match on {
                Some(on) if on.kind == ObjectKind::Socket && on.others == 0 => {
                    format!(" for {}", on.name)
                }
                _ => object,
            };
            match cause.timeouts {
                0 => format!("waited with a timeout{what}{at}"),
                1 => format!("timed out waiting{what}{at}"),
                times => format!("timed out {times} times waiting{what}{at}"),
            }
        }
        Detail::Late => match by(cause).strip_prefix('[').and_then(|label| label.strip_suffix(']'))
        {
            Some("timer interrupt") => {
                "woke late, by the time that a timer's interrupt takes".to_owned()
            }
            Some(label) => format!("woke late: its timer was delayed by {label}"),
            None => format!("woke late: interrupts were off in {}", by(cause)),
        },
        Detail::Throttled => format!(
            "was throttled by the CPU quota of cgroup {}",
            on.map(|on| on.name.to_string()).unwrap_or_default()
        ),
        Detail::PageFault => format!("waited for major page faults{object}{at}"),
        Detail::Gc => "paused the program to collect garbage".to_owned(),
        Detail::Reclaim => format!("had to reclaim memory{at}"),
        Detail::Compaction => format!("had to compact memory{at}"),
        Detail::MemoryLimit if cause.kind == CauseKind::Running => {
            format!("had to reclaim memory at its cgroup's memory limit{at}")
        }
        Detail::MemoryLimit => format!("was held back by its cgroup's memory limit{at}"),
        Detail::DirtyPages => format!("was held back by the limit on dirty pages{object}{at}"),
    }
}
