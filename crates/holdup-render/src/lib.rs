//! Findings to text, JSON and pictures.
//!
//! A kind of finding implements [`Report`] and so gets every format that its shapes allow.

mod flame;
mod folded;
mod format;
pub mod json;
mod report;
pub mod style;

pub use folded::Folding;
pub use format::{Format, RenderError, write};
pub use report::{Report, Weighted};
