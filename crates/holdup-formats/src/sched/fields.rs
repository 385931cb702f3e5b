//! The fields of the scheduler's tracepoints, whose thread names may look like anything.

use holdup_model::{TaskState, Tid};
use memchr::memmem;

use crate::Tracepoint;
use crate::abi::c_string;
use crate::text::Cursor;
use crate::tracepoint::Fields;

/// The keys of a thread's name and id, each with its `=`.
pub type Keys = (&'static str, &'static str);

pub const TARGET: Keys = ("comm=", "pid=");
pub const PREV: Keys = ("prev_comm=", "prev_pid=");
pub const NEXT: Keys = ("next_comm=", "next_pid=");
pub const CHILD: Keys = ("child_comm=", "child_pid=");

/// The part of a switch's text that is about one of its threads.
fn side(text: &[u8], keys: Keys) -> &[u8] {
    let arrow =
        || memchr::memchr_iter(b'>', text).find(|&at| text[at..].starts_with(b"> next_comm="));
    match keys.0.as_bytes()[0] {
        b'p' => arrow().map_or(text, |arrow| &text[..arrow]),
        b'n' => arrow().map_or(text, |arrow| &text[arrow + 2..]),
        _ => text,
    }
}

/// What precedes and follows the last `key` that starts a word. A name comes before the numbers
/// that go with it, so whatever the name holds, the last one is the real one.
fn split_at_last<'a>(text: &'a [u8], key: &str) -> Option<(&'a [u8], Cursor<'a>)> {
    memchr::memrchr_iter(b'=', text).find_map(|sign| {
        let before = text[..=sign].strip_suffix(key.as_bytes())?;
        Some((before.strip_suffix(b" ")?, Cursor(&text[sign + 1..])))
    })
}

#[inline(always)]
pub fn task<'a>(event: &Tracepoint<'a>, keys: Keys) -> Option<(Tid, &'a [u8])> {
    match event.fields {
        Fields::Binary(raw) => {
            let comm = c_string(raw.bytes(&keys.0[..keys.0.len() - 1])?);
            Some((Tid(raw.int(&keys.1[..keys.1.len() - 1])? as u32), comm))
        }
        Fields::Text(text) => task_in_text(text, keys),
    }
}

fn task_in_text(text: &[u8], keys: Keys) -> Option<(Tid, &[u8])> {
    let (before, mut id) = split_at_last(side(text, keys), keys.1)?;
    let comm = before
        .strip_prefix(keys.0.as_bytes())
        .or_else(|| Some(&before[memmem::find(before, keys.0.as_bytes())? + keys.0.len()..]));
    Some((Tid(id.small()?), comm?))
}

/// A switch's `prev_state`.
#[derive(Clone, Copy)]
pub enum State {
    Named(TaskState),
    /// What this means depends on the kernel.
    Number(i64),
}

/// From the printed state, because its number means something else in each kernel.
pub fn state(event: &Tracepoint<'_>) -> Option<State> {
    let text = event.text();
    let state = split_at_last(side(&text, PREV), "prev_state=")?.1.token();
    Some(State::Named(match state {
        [b'R', ..] => TaskState::Runnable,
        [b'S', ..] => TaskState::Sleeping,
        [b'D', rest @ ..] if !rest.contains(&b'N') => TaskState::Uninterruptible,
        [b'D' | b'I' | b'P' | b'W', ..] => TaskState::Idle,
        [b'T' | b't', ..] => TaskState::Stopped,
        [b'X' | b'Z' | b'x', ..] => TaskState::Dead,
        _ => return Cursor(state).integer().map(State::Number),
    }))
}
