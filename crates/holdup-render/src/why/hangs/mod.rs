//! The threads that are blocked at the end, their holders, and deadlocks.

pub(super) mod json;
pub(super) mod text;
mod words;
