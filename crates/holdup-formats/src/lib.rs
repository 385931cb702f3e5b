//! Bytes to events and back.

pub mod trace_stat;
