//! An event as one JSON object.
//!
//! A stack is formatted once for many lines, so the object is written in two parts.

use std::io::{self, Write};

use holdup_model::{ArgumentValue, Ending, StackId, Stacks, TraceEventKind};
use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use super::{FrameStyle, Line};
use crate::json::{self, Frame, Hex, is_false};

#[derive(Serialize)]
struct Head<'a> {
    name: &'a str,
    comm: &'a str,
    pid: u32,
    tid: u32,
    start_ns: u64,
    #[serde(serialize_with = "arguments")]
    args: &'a Line<'a>,
    duration_ns: u64,
    ret: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    errno: Option<&'a str>,
    #[serde(skip_serializing_if = "is_false")]
    began_before_trace: bool,
    #[serde(skip_serializing_if = "is_false")]
    unfinished: bool,
    #[serde(skip_serializing_if = "is_false")]
    restarted: bool,
    #[serde(skip_serializing_if = "is_false")]
    is_32_bit: bool,
    #[serde(skip_serializing_if = "is_false")]
    late: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    slept_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    runnable_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waker: Option<Waker<'a>>,
}

#[derive(Serialize)]
struct Waker<'a> {
    comm: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<u32>,
}

#[derive(Serialize)]
struct Tail<'a> {
    stack: &'a [Frame<'a>],
}

#[derive(Serialize)]
struct Lost {
    lost: u64,
}

/// Everything before the stack.
pub fn head(line: &Line<'_>, out: &mut Vec<u8>) -> io::Result<()> {
    let at = line.event;
    let call = if let TraceEventKind::Call(call) = &at.kind { Some(call) } else { None };
    let blocked = call.and_then(|call| call.blocked.as_ref());
    let waker = blocked.zip(line.waker.as_ref()).map(|(blocked, (comm, is_thread))| {
        let tid = blocked.waker.as_ref().and_then(|waker| waker.0.tid).filter(|_| *is_thread);
        Waker { comm: comm.as_str(), tid: tid.map(|tid| tid.0) }
    });
    let head = Head {
        name: line.name,
        comm: at.comm.as_str(),
        pid: at.pid.0,
        tid: at.tid.0,
        start_ns: at.time.0,
        args: line,
        duration_ns: call.map_or(0, |call| call.duration.0),
        ret: match call.map(|call| call.ending) {
            Some(Ending::Returned(result)) => Some(result),
            _ => None,
        },
        errno: line.error.map(|(name, _)| name),
        began_before_trace: call.is_some_and(|call| call.began_before_trace),
        unfinished: call.is_some_and(|call| call.ending == Ending::Unfinished),
        restarted: call.is_some_and(|call| call.restarted),
        is_32_bit: call.is_some_and(|call| call.id.is_32_bit),
        late: call.is_some() && line.late,
        slept_ns: blocked.map(|blocked| blocked.slept.0),
        runnable_ns: blocked.map(|blocked| blocked.runnable.0),
        waker,
    };
    serde_json::to_writer(&mut *out, &head)?;
    // The tail closes the object.
    out.pop();
    Ok(())
}

/// Each argument is under its own name. `NAME_path` and `NAME_cut` say more about it.
fn arguments<S: Serializer>(line: &Line<'_>, serializer: S) -> Result<S::Ok, S::Error> {
    let mut object = serializer.serialize_map(None)?;
    for argument in line.arguments {
        let name = &*argument.name;
        let mut is_cut = false;
        match &argument.value {
            ArgumentValue::Signed(number) => object.serialize_entry(name, number)?,
            ArgumentValue::Unsigned(number) => object.serialize_entry(name, number)?,
            ArgumentValue::Hex(number) => object.serialize_entry(name, &Hex(*number))?,
            ArgumentValue::Words(words) => object.serialize_entry(name, words.as_str())?,
            ArgumentValue::Descriptor(fd, path) => {
                object.serialize_entry(name, fd)?;
                object.serialize_entry(&format_args!("{name}_path"), path.as_str())?;
            }
            ArgumentValue::Text { text, cut } => {
                object.serialize_entry(name, text.as_str())?;
                is_cut = *cut;
            }
            ArgumentValue::List { items, cut } => {
                let texts: Vec<_> = items.iter().map(|(text, _)| text.as_str()).collect();
                object.serialize_entry(name, &texts)?;
                is_cut = *cut || items.iter().any(|&(_, cut)| cut);
            }
        }
        if is_cut {
            object.serialize_entry(&format_args!("{name}_cut"), &true)?;
        }
    }
    if let TraceEventKind::Fault { address, .. } = line.event.kind {
        object.serialize_entry("address", &Hex(address))?;
    }
    object.end()
}

/// The stack and the object's end.
pub fn tail(stacks: &Stacks, stack: StackId, style: FrameStyle) -> String {
    let frames = json::frames(stacks, stack);
    let outer = style.limit.map_or(0, |limit| frames.len().saturating_sub(limit));
    json::value(Tail { stack: &frames[outer..] }).to_string().replacen('{', ",", 1) + "\n"
}

pub fn lost(count: u64, out: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer(&mut *out, &Lost { lost: count })?;
    writeln!(out)
}
