//! `holdup irqsoff`, and `holdup report` on latency traces.

mod files;
