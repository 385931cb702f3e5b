//! What `why` and `record` add to a context switch, and what a recording costs to keep and to read,
//! and how long a hung process takes to explain.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use anyhow::{Context, Result};

use super::Bench;
use super::offwake::offcputime;
use super::others::Background;
use super::process::tool;
use super::table::{Comparison, contender};

const PING_PONG: &str = "pingpong 100000";
/// Each round trip is two switches and two wakeups.
const TEN_MILLION_EVENTS: &str = "2500000";

pub fn switch(bench: &Bench) -> Result<()> {
    bench.compare(Comparison {
        title: "A context switch, with every event kept",
        measure: "us a switch",
        baseline: bench.untraced(PING_PONG),
        contenders: vec![
            contender("offcputime -p", || bench.per_operation(PING_PONG, Some(&offcputime))),
            bench.holdup_on("holdup why", "why", PING_PONG),
            bench.holdup_on("holdup record", "record -o switch.holdup", PING_PONG),
        ],
    })
}

pub fn wakers(bench: &Bench) -> Result<()> {
    let cases = [
        ("A switch over a pipe", PING_PONG),
        ("A switch over loopback TCP", "pingpong-tcp 40000"),
        ("A wakeup by a timer", "pingpong-timer 60000 32"),
    ];
    cases.into_iter().try_for_each(|(title, workload)| {
        bench.compare(Comparison {
            title,
            measure: "us each",
            baseline: bench.untraced(workload),
            contenders: vec![
                contender("offcputime -p", || bench.per_operation(workload, Some(&offcputime))),
                bench.holdup_on("holdup offwake", "offwake", workload),
                bench.holdup_on("holdup why", "why", workload),
            ],
        })
    })
}

pub fn report(bench: &Bench) -> Result<()> {
    // Each build reads its own recording, since an older one may not know the format.
    let folder = || bench.file(if bench.is_others_turn.get() { "other" } else { "" });
    let holdup = |arguments: &str| {
        let mut command = tool(bench.holdup(), arguments);
        command.current_dir(folder());
        command
    };
    let (recorded, _) = bench.with_both(|| {
        fs::create_dir_all(folder())?;
        let mut record = holdup("record -o long.holdup --");
        record.args([&holdup_lab::workload("pingpong"), TEN_MILLION_EVENTS]);
        bench.measure(record)
    })?;
    let switches = recorded.number_after("saved ").context("record gave no count")?;
    let bytes = fs::metadata(bench.file("long.holdup"))?.len() as f64;
    let rate = switches / recorded.wall.as_secs_f64();
    println!(
        "\nRecorded {switches} switches, {rate:.0} a second, in {:.1} bytes each.",
        bytes / switches
    );

    let views = ["report long.holdup", "report long.holdup --view stacks"];
    let run = |arguments| {
        contender(format!("holdup {arguments}"), move || {
            Ok(bench.measure(holdup(arguments))?.sample())
        })
    };
    bench.compare(Comparison {
        title: "Reading a recording of ten million events",
        measure: "s",
        baseline: None,
        contenders: views.map(run).into(),
    })
}

pub fn hang(bench: &Bench) -> Result<()> {
    let mut hung = tool(holdup_lab::workload("hangs"), "cycle crowd");
    let mut hung = Background(hung.stdout(Stdio::piped()).spawn()?);
    hung.0.stdout.as_mut().context("a pipe")?.read_exact(&mut [0])?;
    let run = |flags: &'static str| {
        let arguments = format!("why {flags} --for 1s -p {}", hung.0.id());
        contender(format!("holdup why --for 1s {flags}"), move || {
            Ok(bench.measure(tool(bench.holdup(), &arguments))?.sample())
        })
    };
    bench.compare(Comparison {
        title: "A deadlock among 5,000 threads",
        measure: "s",
        baseline: None,
        contenders: ["", "--json"].map(run).into(),
    })
}
