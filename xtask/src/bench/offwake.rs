//! What tracing the scheduler adds to a context switch.

use std::process::Command;

use anyhow::Result;

use super::Bench;
use super::process::{perf, tool};
use super::table::{Comparison, Contender, contender};

const PING_PONG: &str = "pingpong 100000";

pub fn offcputime(pid: u32) -> Command {
    tool("/usr/sbin/offcputime", &format!("-p {pid}"))
}

impl Bench {
    /// holdup with these arguments, attached to a workload.
    pub fn holdup_on<'a>(
        &'a self,
        name: &str,
        arguments: &'a str,
        workload: &'a str,
    ) -> Contender<'a> {
        let command = move |pid| {
            let mut command = tool(self.holdup(), &format!("{arguments} -p {pid}"));
            command.current_dir(self.file(""));
            command
        };
        contender(name, move || self.per_operation(workload, Some(&command)))
    }

    pub fn untraced<'a>(&'a self, workload: &'a str) -> Option<Contender<'a>> {
        Some(contender("untraced", move || self.per_operation(workload, None)))
    }
}

pub fn switch(bench: &Bench) -> Result<()> {
    let record = |pid| {
        let mut command = perf(&format!(
            "record -e sched:sched_switch -e sched:sched_waking --call-graph dwarf -p {pid} -o"
        ));
        command.arg(bench.file("perf.data"));
        command
    };
    bench.compare(Comparison {
        title: "A context switch",
        measure: "us a switch",
        baseline: bench.untraced(PING_PONG),
        contenders: vec![
            contender("offcputime -p", || bench.per_operation(PING_PONG, Some(&offcputime))),
            bench.holdup_on("holdup offwake", "offwake", PING_PONG),
            bench.holdup_on("holdup offwake --no-waker", "offwake --no-waker", PING_PONG),
            contender("perf record --call-graph dwarf", || {
                bench.per_operation(PING_PONG, Some(&record))
            }),
        ],
    })
}

pub fn start(bench: &Bench) -> Result<()> {
    let run = |arguments| {
        contender(format!("holdup {arguments}"), move || {
            Ok(bench.measure(tool(bench.holdup(), arguments))?.sample())
        })
    };
    let contenders = ["offwake -- true", "why -- true"].map(run).into();
    bench.compare(Comparison { title: "Start and stop", measure: "s", baseline: None, contenders })
}

pub fn scaling(bench: &Bench) -> Result<()> {
    let cases = [
        ("10 threads", "pingpong 100000 5"),
        ("1,000 threads", "pingpong 100000 500"),
        ("16 stacks", "pingpong 100000 1 3"),
        ("16,384 stacks", "pingpong 100000 1 13"),
        ("Ten times as long", "pingpong 1000000"),
    ];
    cases.into_iter().try_for_each(|(title, workload)| {
        let contenders = vec![
            contender("offcputime -p", || bench.per_operation(workload, Some(&offcputime))),
            bench.holdup_on("holdup offwake", "offwake", workload),
        ];
        bench.compare(Comparison {
            title,
            measure: "us a switch",
            baseline: bench.untraced(workload),
            contenders,
        })
    })
}
