//! The parts of JSON output that all kinds share.
//!
//! Each kind describes its keys as serde types. Their order is the order of the fields. An `Option`
//! is written as null, unless its field says to leave it out.

use holdup_model::{Name, Space, StackId, Stacks};
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::Report;

const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct Heading {
    schema: u32,
    kind: &'static str,
    lost: u64,
    notes: Vec<String>,
}

pub(crate) fn document(report: &dyn Report) -> Value {
    let loss = report.loss();
    let notes = crate::notes::sentences(loss);
    let mut document =
        value(Heading { schema: SCHEMA, kind: report.kind(), lost: loss.events, notes });
    if let (Value::Object(document), Value::Object(keys)) = (&mut document, report.json()) {
        document.extend(keys);
    }
    document
}

pub(crate) fn value(typed: impl Serialize) -> Value {
    serde_json::to_value(typed).expect("a type whose keys are all text")
}

/// A name as it is. Its `Display` is for terminals, and JSON has escapes of its own.
pub(crate) struct Text(Name);

impl From<&Name> for Text {
    fn from(name: &Name) -> Self {
        Self(name.clone())
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.as_str())
    }
}

/// A number as text such as `0x7f00`, since not every reader of JSON keeps 64 bits.
pub(crate) struct Hex(pub u64);

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:#x}", self.0))
    }
}

/// For `skip_serializing_if`, on a flag that is written only when it is true.
pub(crate) fn is_false(flag: &bool) -> bool {
    !flag
}

#[derive(Serialize)]
pub(crate) struct Frame<'a> {
    function: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    module: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<Hex>,
    #[serde(skip_serializing_if = "is_false")]
    inlined: bool,
    #[serde(skip_serializing_if = "is_false")]
    kernel: bool,
    #[serde(skip_serializing_if = "is_false")]
    guessed: bool,
}

/// Outermost first.
pub(crate) fn frames(stacks: &Stacks, stack: StackId) -> Vec<Frame<'_>> {
    let frames = stacks.frames(stack).map(|frame| Frame {
        function: Text(frame.function().into_owned()),
        module: frame.module.map(|module| module.path.as_str()),
        file: frame.symbol.and_then(|symbol| symbol.file.as_ref()).map(Name::as_str),
        line: frame.symbol.and_then(|symbol| symbol.line),
        address: frame.location.address.map(Hex),
        inlined: frame.inlined,
        kernel: frame.location.space == Space::Kernel,
        guessed: frame.location.guessed,
    });
    frames.collect()
}

/// An array of frames, outermost first.
pub fn stack(stacks: &Stacks, stack: StackId) -> Value {
    value(frames(stacks, stack))
}
