//! Findings to text, JSON and pictures.
//!
//! A kind of finding implements [`Report`] and so gets every format that its shapes allow.

mod diff;
mod doctor;
mod events;
mod flame;
mod folded;
mod format;
mod functions;
mod grid;
mod histogram;
pub mod json;
mod latency;
mod lines;
pub mod notes;
mod page;
mod perfetto;
mod pprof;
mod report;
mod requests;
mod stacks;
pub mod style;
mod syscalls;
mod table;
mod why;

pub use diff::{DiffReport, Side, StackChanges};
pub use doctor::{Diagnosis, DoctorReport};
pub use events::EventsReport;
pub use folded::Folding;
pub use format::write_loss;
pub use format::{Format, RenderError, write, write_pprof};
pub use functions::{Column, FunctionsLayout, FunctionsReport, FunctionsRun};
pub use latency::{LatencyReport, LatencyRun};
pub use lines::{FrameStyle, Line, LineWriter};
pub use pprof::Hosts;
pub use report::{Report, Weighted};
pub use requests::RequestsReport;
pub use stacks::StacksReport;
pub use syscalls::{SyscallsLayout, SyscallsReport};
pub use table::{Period, Provenance, StallCounts, write_parquet};
pub use why::{WhyReport, cause_in_words};
