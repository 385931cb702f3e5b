//! A record as one line of JSON.

use holdup_formats::{Body, Place, Record, Tracepoint};
use holdup_model::Name;
use serde_json::{Map, Value, json};

fn text(bytes: &[u8]) -> Value {
    Name::from_bytes(bytes).as_str().into()
}

pub fn write(record: &Record<'_>, out: &mut Vec<u8>) {
    let lost = matches!(record.body, Body::Lost { .. }).then_some((&b""[..], &b"lost"[..]));
    let Some((system, name)) = record.body.events().next().or(lost) else { return };
    let context = &record.context;
    let mut line = json!({
        "name": text(name),
        "system": text(system),
        "time_ns": context.time.map(|time| time.0),
        "cpu": context.cpu.map(|cpu| cpu.0),
        "comm": (!context.comm.is_empty()).then(|| text(context.comm)),
        "tid": context.tid.map(|tid| tid.0),
        "pid": context.pid.map(|pid| pid.0),
        "flags": context.flags.map(|flags| text(&flags.columns())),
        "fields": fields(record),
    });
    if let Body::Event(event) = record.body {
        line["text"] = text(&event.text());
    }
    serde_json::to_writer(&mut *out, &line).expect("a vector takes any write");
    out.push(b'\n');
}

fn fields(record: &Record<'_>) -> Value {
    let name = |place: Place<'_>| text(place.name);
    match record.body {
        Body::Event(event) => event_fields(record, &event).into(),
        Body::Function { function, caller, .. } => {
            json!({ "function": name(function), "caller": caller.map(name) })
        }
        Body::Enter { function, depth, .. } => {
            json!({ "function": name(function), "depth": depth })
        }
        Body::Leaf { function, depth, duration, .. } => {
            json!({ "function": name(function), "depth": depth, "duration_ns": duration.map(|time| time.0) })
        }
        Body::Exit { function, depth, duration } => {
            json!({ "function": function.map(name), "depth": depth, "duration_ns": duration.map(|time| time.0) })
        }
        Body::Wakeup(to) | Body::Switch(to) => json!({
            "prev_pid": to.prev.0, "prev_prio": to.prev_prio,
            "next_pid": to.next.0, "next_prio": to.next_prio, "next_cpu": to.next_cpu.0,
        }),
        Body::Stack { frames, .. } => {
            json!({ "stack": frames.iter().rev().map(|&frame| json!({ "function": name(frame) })).collect::<Value>() })
        }
        Body::Print { text: message } => json!({ "message": text(message) }),
        Body::Sample { period, .. } => json!({ "period": period }),
        Body::Switched { out, .. } => json!({ "out": out.is_some() }),
        Body::Syscalls { calls, errors, time, .. } => {
            json!({ "calls": calls, "errors": errors, "duration_ns": time.map(|time| time.0) })
        }
        Body::Unknown { id } => json!({ "type": id }),
        Body::Lost { count } => json!({ "count": count }),
        _ => json!({}),
    }
}

/// A binary record's own fields, or the `key=value` pairs of text. Decimal numbers become numbers.
fn event_fields(record: &Record<'_>, event: &Tracepoint<'_>) -> Map<String, Value> {
    let value = |printed: &[u8], is_string: bool| {
        let number = serde_json::from_slice(printed).ok().filter(|_| !is_string).map(Value::Number);
        number.unwrap_or_else(|| text(printed))
    };
    if let Some(raw) = record.raw {
        let pair = |field: &holdup_formats::Field| {
            let mut printed = Vec::new();
            field.print(raw.data, &mut printed);
            (field.name.clone(), value(&printed, field.is_string()))
        };
        return raw.format.own_fields().map(pair).collect();
    }
    let printed = event.text();
    let words = printed.split(|&byte| matches!(byte, b' ' | b'['));
    let keys = words
        .filter_map(|word| Some(str::from_utf8(word).ok()?.split_once('=')?.0))
        .filter(|key| !key.is_empty());
    keys.take(256)
        .filter_map(|key| Some((key.to_owned(), value(&event.field(key)?, key.ends_with("comm")))))
        .collect()
}
