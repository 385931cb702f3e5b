//! An event as one JSON object.

use std::io::{self, Write};

use holdup_model::{Ending, Happening, Shown, StackId, Stacks, Syscall};
use serde_json::Value;

use super::{FrameStyle, Line};

fn text(text: &str, out: &mut Vec<u8>) -> io::Result<()> {
    Ok(serde_json::to_writer(out, text)?)
}

/// Everything before the stack.
pub fn head(line: &Line<'_>, out: &mut Vec<u8>) -> io::Result<()> {
    let at = line.occurrence;
    write!(out, r#"{{"name":"#)?;
    text(line.name, out)?;
    write!(out, r#","comm":"#)?;
    text(at.comm.as_str(), out)?;
    write!(out, r#","pid":{},"tid":{},"start_ns":{},"args":{{"#, at.pid, at.tid, at.time.0)?;
    for (index, argument) in line.arguments.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        text(&argument.name, out)?;
        out.push(b':');
        value(&argument.name, &argument.value, out)?;
    }
    if let Happening::Fault { address, .. } = at.what {
        write!(out, r#""address":"{address:#x}""#)?;
    }
    out.push(b'}');
    match &at.what {
        Happening::Call(call) => result(line, call, out),
        _ => write!(out, r#","duration_ns":0,"ret":null"#),
    }
}

fn value(name: &str, value: &Shown, out: &mut Vec<u8>) -> io::Result<()> {
    let cut = match value {
        Shown::Signed(number) => return write!(out, "{number}"),
        Shown::Unsigned(number) => return write!(out, "{number}"),
        Shown::Hex(number) => return write!(out, r#""{number:#x}""#),
        Shown::Words(words) => return text(words.as_str(), out),
        Shown::Descriptor(fd, path) => {
            return write!(out, r#"{fd},"{name}_path":"#).and_then(|()| text(path.as_str(), out));
        }
        Shown::Text { text: content, cut } => text(content.as_str(), out).map(|()| *cut)?,
        Shown::List { items, cut } => {
            serde_json::to_writer(
                &mut *out,
                &items.iter().map(|item| item.0.as_str()).collect::<Vec<_>>(),
            )?;
            *cut || items.iter().any(|item| item.1)
        }
    };
    if cut { write!(out, r#","{name}_cut":true"#) } else { Ok(()) }
}

fn result(line: &Line<'_>, call: &Syscall, out: &mut Vec<u8>) -> io::Result<()> {
    write!(out, r#","duration_ns":{},"ret":"#, call.duration.0)?;
    match call.ending {
        Ending::Returned(result) => write!(out, "{result}")?,
        _ => write!(out, "null")?,
    }
    if let Some((name, _)) = line.error {
        write!(out, r#","errno":"{name}""#)?;
    }
    let marks = [
        (call.began_before_trace, "began_before_trace"),
        (call.ending == Ending::Unfinished, "unfinished"),
        (call.restarted, "restarted"),
        (call.id.is_32_bit, "is_32_bit"),
        (line.late, "late"),
    ];
    marks.iter().filter(|mark| mark.0).try_for_each(|mark| write!(out, r#","{}":true"#, mark.1))?;
    let Some(blocked) = &call.blocked else { return Ok(()) };
    write!(out, r#","slept_ns":{},"runnable_ns":{}"#, blocked.slept.0, blocked.runnable.0)?;
    let Some((waker, is_thread)) = &line.waker else { return Ok(()) };
    write!(out, r#","waker":{{"comm":"#)?;
    text(waker.as_str(), out)?;
    if let Some(tid) = blocked.waker.as_ref().and_then(|waker| waker.0.tid).filter(|_| *is_thread) {
        write!(out, r#","tid":{tid}"#)?;
    }
    write!(out, "}}")
}

/// The stack and the object's end.
pub fn tail(stacks: &Stacks, stack: StackId, style: FrameStyle) -> String {
    let mut frames = crate::json::stack(stacks, stack);
    if let (Value::Array(frames), Some(limit)) = (&mut frames, style.limit) {
        frames.drain(..frames.len().saturating_sub(limit));
    }
    format!(",\"stack\":{frames}}}\n")
}
