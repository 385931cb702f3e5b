//! What `why` adds to a switch in Python, beside one in C.

use std::process::Command;

use anyhow::Result;

use super::Bench;
use super::process::tool;
use super::table::{Comparison, Sample, contender};

/// Like the workload `pingpong`, with 30 different functions under each side.
const PING_PONG: &str = r#"
import os, sys, time
ROUNDS = 400000
def play(reading, writing):
    for _ in range(ROUNDS):
        os.write(writing, os.read(reading, 1))
call28 = play
for depth in range(28):
    exec(f"def call{depth}(reading, writing): call{depth + 1}(reading, writing)")
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
print(flush=True)
input()
there, back = os.pipe(), os.pipe()
start = time.monotonic_ns()
if os.fork() == 0:
    call0(there[0], back[1])
    os._exit(0)
os.write(there[1], b"x")
call0(back[0], there[1])
print("truth elapsed_ns", time.monotonic_ns() - start, file=sys.stderr)
print("truth operations", 2 * ROUNDS, file=sys.stderr)
"#;

pub fn switch(bench: &Bench) -> Result<()> {
    let python = || {
        let mut command = tool("/usr/bin/python3", "-c");
        command.arg(PING_PONG);
        command
    };
    let why = |pid| tool(bench.holdup(), &format!("why -p {pid}"));
    let native = || tool(holdup_lab::workload("pingpong"), "400000");
    let added = |program: &dyn Fn() -> Command| {
        let untraced = bench.per_operation_of(program(), None)?.value;
        let traced = bench.per_operation_of(program(), Some(&why))?;
        Ok(Sample { value: traced.value - untraced, ..traced })
    };
    bench.compare(Comparison {
        title: "What `why` adds to a switch",
        measure: "us added",
        baseline: None,
        contenders: vec![
            contender("C, 10 frames deep", || added(&native)),
            contender("Python, 30 frames deep", || added(&python)),
        ],
    })
}
