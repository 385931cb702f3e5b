//! The parts of JSON output that all kinds share.

use holdup_model::{Frame, Space, StackId, Stacks};
use serde_json::{Map, Value, json};

use crate::Report;

const SCHEMA: u32 = 1;

pub(crate) fn document(report: &dyn Report) -> Value {
    let loss = report.loss();
    let mut document = json!({ "schema": SCHEMA, "kind": report.kind(), "lost": loss.events, "notes": crate::notes::sentences(loss) });
    if let (Value::Object(document), Value::Object(keys)) = (&mut document, report.json()) {
        document.extend(keys);
    }
    document
}

/// An array of frames, outermost first.
pub fn stack(stacks: &Stacks, stack: StackId) -> Value {
    stacks.frames(stack).map(frame).collect()
}

fn frame(frame: Frame<'_>) -> Value {
    let symbol = frame.symbol;
    let keys: [(&str, Option<Value>); 7] = [
        ("function", Some(frame.function().as_str().into())),
        ("module", frame.module.map(|module| module.path.as_str().into())),
        ("file", symbol.and_then(|s| s.file.as_ref()).map(|file| file.as_str().into())),
        ("line", symbol.and_then(|s| s.line).map(Value::from)),
        ("address", frame.location.address.map(|address| format!("{address:#x}").into())),
        ("inlined", frame.inlined.then_some(true.into())),
        ("kernel", (frame.location.space == Space::Kernel).then_some(true.into())),
    ];
    keys.into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)))
        .collect::<Map<_, _>>()
        .into()
}
