//! What tracing adds to a system call.

use anyhow::Result;

use super::Bench;
use super::process::perf;
use super::table::{Comparison, contender};

const LOOP: &str = "syscalls loop 500000";
/// perf keeps about 16 KB a call in its buffer, which must not fill: dropping a call is cheaper than tracing it.
const SHORT_LOOP: &str = "syscalls loop 20000";
/// It prints to the same place as perf.
const WITH_STACKS: &str = "trace --call-graph dwarf -o /dev/null";

pub fn call(bench: &Bench) -> Result<()> {
    let perf_trace = |pid| perf(&format!("trace -m 512M --call-graph dwarf -o /dev/null -p {pid}"));
    bench.compare(Comparison {
        title: "A system call, ten frames deep",
        measure: "us a call",
        baseline: bench.untraced(LOOP),
        contenders: vec![
            contender("perf trace -m 512M --call-graph dwarf", || {
                bench.per_operation(SHORT_LOOP, Some(&perf_trace))
            }),
            bench.holdup_on("holdup trace --call-graph dwarf", WITH_STACKS, LOOP),
            bench.holdup_on("The same, 20,000 calls", WITH_STACKS, SHORT_LOOP),
            bench.holdup_on("The same, to a file", "trace --call-graph dwarf -o lines", LOOP),
            bench.holdup_on("holdup trace", "trace -o /dev/null", LOOP),
            bench.holdup_on("holdup trace -s", "trace -s", LOOP),
        ],
    })
}
