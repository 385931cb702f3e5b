//! Reading files of a million events, beside the tools that made them.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Bench;
use super::process::{perf, tool};
use super::table::{Comparison, Contender, contender};
use crate::guest::{Ending, Flavour, Job};
use crate::shell::root;

/// Scheduler and system call events, about 14 for each round trip. Recording the whole system
/// belongs in a guest.
const RECORD: &str = "\
    trace-cmd start -b 90000 -e sched_switch -e sched_waking -e raw_syscalls pingpong 85000
    trace-cmd stop
    trace-cmd extract -o /tmp/trace.dat
    cp /tmp/trace.dat target/guest/bench.dat";

impl Bench {
    fn reading<'a>(
        &'a self,
        program: &'a str,
        arguments: &'a str,
        file: &'a Path,
    ) -> Contender<'a> {
        contender(format!("{program} {arguments}"), move || {
            let path = if program == "holdup" { self.holdup() } else { Path::new(program) };
            let mut command = tool(path, arguments);
            command.arg(file);
            // The last contender's output is not this one's to throw away.
            let _ = fs::remove_file(self.file("stdout"));
            Ok(self.measure(command)?.sample())
        })
    }

    fn count_events(&self, file: &Path) -> Result<u64> {
        let output = tool(self.holdup(), "report --view events").arg(file).output()?;
        let count: u64 =
            String::from_utf8(output.stdout)?.split(' ').next().unwrap_or("").parse()?;
        ensure!(count >= 1_000_000, "{} has only {count} events", file.display());
        Ok(count)
    }
}

pub fn trace_dat(bench: &Bench) -> Result<()> {
    let timeout = Duration::from_secs(600);
    let job = Job { flavour: Flavour::Rt, cpus: 1, script: RECORD.into(), timeout, bare: None };
    ensure!(job.run()? == Ending::Passed, "the guest could not record a trace");
    let file = root().join("target/guest/bench.dat");
    bench.compare(Comparison {
        title: &format!("A trace.dat of {} events", bench.count_events(&file)?),
        measure: "s",
        baseline: None,
        contenders: vec![
            bench.reading("trace-cmd", "report", &file),
            bench.reading("holdup", "print", &file),
            bench.reading("holdup", "report --view events", &file),
            bench.reading("holdup", "report --view stacks", &file),
            bench.reading("holdup", "report", &file),
        ],
    })
}

pub fn short_perf_data(bench: &Bench) -> Result<()> {
    let file = bench.file("short.data");
    let mut record = perf("record -N -m 512M -e raw_syscalls:sys_enter --call-graph dwarf -o");
    record.arg(&file).arg(holdup_lab::workload("pingpong")).args(["12500", "1", "4"]);
    bench.measure(record)?;
    bench.compare(Comparison {
        title: "A perf.data of 50,000 samples with DWARF stacks",
        measure: "s",
        baseline: None,
        contenders: vec![
            bench.reading("perf", "script -i", &file),
            bench.reading("holdup", "report", &file),
        ],
    })?;
    Ok(fs::remove_file(file)?)
}

pub fn perf_data(bench: &Bench) -> Result<()> {
    let file = bench.file("dwarf.data");
    let mut record = perf("record -N -m 128M -e raw_syscalls:sys_enter --call-graph dwarf,1024 -o");
    record.arg(&file).arg(holdup_lab::workload("pingpong")).args(["275000", "1", "4"]);
    bench.measure(record)?;
    bench.compare(Comparison {
        title: &format!("A perf.data of {} samples with DWARF stacks", bench.count_events(&file)?),
        measure: "s",
        baseline: None,
        contenders: vec![
            bench.reading("perf", "script -i", &file),
            bench.reading("perf", "script --no-inline -i", &file),
            bench.reading("holdup", "report", &file),
        ],
    })?;
    Ok(fs::remove_file(file)?)
}
