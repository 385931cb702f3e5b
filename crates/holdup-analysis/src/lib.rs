//! Events to findings. Pure and streaming: no I/O, no privileges.

pub mod calls;
pub mod waker;
