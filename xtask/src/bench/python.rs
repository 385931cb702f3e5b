//! What `why` adds to a switch in Python, beside one in C.

use anyhow::Result;

use super::Bench;
use super::process::tool;
use super::table::{Comparison, contender};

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
    bench.compare(Comparison {
        title: "A switch in C",
        measure: "us a switch",
        baseline: bench.untraced("pingpong 400000"),
        contenders: vec![bench.holdup_on("holdup why", "why", "pingpong 400000")],
    })?;
    bench.compare(Comparison {
        title: "A switch in Python, 30 frames deep",
        measure: "us a switch",
        baseline: Some(contender("untraced", || bench.per_operation_of(python(), None))),
        contenders: vec![contender("holdup why", || bench.per_operation_of(python(), Some(&why)))],
    })
}
