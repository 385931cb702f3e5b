//! Address spaces over time, unwinding and names.
