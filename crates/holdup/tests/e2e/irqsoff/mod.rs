//! `holdup irqsoff`, and `holdup report` on latency traces.
//!
//! A live run watches the whole system, so on the host only its refusals are tested.

mod files;
mod guest;

use crate::run::holdup;

#[test]
fn flags_that_cannot_work_are_refused_before_anything_is_traced() {
    for (flags, status, phrase) in [
        ("--method timer --functions", 2, "need the kernel's tracer"),
        ("--method tracer --period 1ms", 2, "belongs to the timer"),
        ("--period 1us", 2, "from 10us"),
        ("--cpus 3-1", 2, "a list such as"),
        ("--cpus 9999", 1, "CPU 9999 is not online"),
        ("--save /nowhere/trace.txt", 1, "cannot write"),
    ] {
        let args: Vec<_> =
            ["irqsoff", "--for", "1ms"].into_iter().chain(flags.split(' ')).collect();
        holdup(&args).refused(status, phrase);
    }
}
