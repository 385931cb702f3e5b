//! The running kernel to events.

mod error;
mod target;
pub mod tracefs;

pub use error::CaptureError;
pub use target::{Target, now};
