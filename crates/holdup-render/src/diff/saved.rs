//! What a comparison reads of a report that was saved as JSON. Other keys are passed over.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
pub(super) struct Document {
    pub lost: u64,
    #[serde(default)]
    pub notes: Vec<String>,
    pub kind: Kind,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Stacks,
    Functions,
}

#[derive(Deserialize)]
pub(super) struct Stacks {
    pub unit: String,
    pub stacks: Vec<StackRow>,
}

#[derive(Deserialize)]
pub(super) struct StackRow {
    pub comm: String,
    pub stack: Vec<Frame>,
    pub value: u64,
    pub waker: Option<Waker>,
}

#[derive(Deserialize)]
pub(super) struct Waker {
    pub comm: String,
    pub stack: Vec<Frame>,
}

#[derive(Deserialize)]
pub(super) struct Frame {
    pub function: String,
}

#[derive(Deserialize)]
pub(super) struct Functions {
    pub functions: Vec<Function>,
    pub function_count: Option<usize>,
    pub tree: Option<Vec<TreeLine>>,
}

#[derive(Deserialize)]
pub(super) struct Function {
    pub name: String,
    /// The figures are among these, under the keys of their columns.
    #[serde(flatten)]
    pub rest: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
pub(super) struct TreeLine {
    pub depth: usize,
    pub name: String,
    pub self_ns: u64,
}
