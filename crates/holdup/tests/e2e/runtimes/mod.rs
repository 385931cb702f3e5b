//! Programs in languages that bring a runtime of their own.

mod java;
mod python;
