//! What profiling a user function costs, and how fast function_graph text is read.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;

use super::Bench;
use super::process::tool;
use super::table::{Comparison, Sample, contender};

pub fn hit(bench: &Bench) -> Result<()> {
    let cases = [
        ("A hit of a user function that starts with a push", "pusher", "calls pushes 200000"),
        (
            "A hit of a user function whose first instruction is single-stepped",
            "tiny",
            "calls hits 50000",
        ),
        (
            "A hit of an exported function that starts with a push, whose return is single-stepped",
            "pusher",
            "calls-exported pushes 50000",
        ),
    ];
    cases.into_iter().try_for_each(|(title, function, workload)| {
        let program = workload.split(' ').next().unwrap_or(workload);
        let probe = format!("{}:{function}", holdup_lab::workload(program));
        let script = format!(
            "uprobe:{probe} {{ @start[tid] = nsecs; }} \
             uretprobe:{probe} /@start[tid]/ {{ @ns = hist(nsecs - @start[tid]); delete(@start[tid]); }}"
        );
        let bpftrace = |pid| {
            let mut command = tool("bpftrace", &format!("-p {pid} -e"));
            command.arg(&script);
            command
        };
        let arguments = format!("funcs :{function}");
        let with_return_probes = format!("{arguments} --return-probes");
        let contenders = vec![
            contender("bpftrace uprobe and uretprobe", || bench.per_operation(workload, Some(&bpftrace))),
            bench.holdup_on("holdup funcs", &arguments, workload),
            bench.holdup_on("holdup funcs --return-probes", &with_return_probes, workload),
        ];
        bench.compare(Comparison { title, measure: "us a hit", baseline: bench.untraced(workload), contenders })
    })
}

pub fn graph_text(bench: &Bench) -> Result<()> {
    let read = |name, lines, every_column| {
        let path = bench.file(&format!("graph-{lines}-{every_column}"));
        let megabytes = write_graph(&path, lines, every_column)? as f64 / 1e6;
        anyhow::Ok(contender(name, move || {
            let mut command = tool(bench.holdup(), "report");
            command.arg(&path);
            let usage = bench.measure(command)?;
            let mut more = vec![("File MB", megabytes.round())];
            more.extend(usage.columns());
            Ok(Sample { value: megabytes / usage.wall.as_secs_f64(), more })
        }))
    };
    let contenders = vec![
        read("holdup report, default columns", 1_000_000, false)?,
        read("holdup report, ten times as long", 10_000_000, false)?,
        read("holdup report, with time, task and flags", 5_000_000, true)?,
    ];
    bench.compare(Comparison {
        title: "Reading function_graph text",
        measure: "MB/s",
        baseline: None,
        contenders,
    })
}

/// Calls of 2,000 functions on four CPUs, in the kernel's layout. Returns the file's size.
fn write_graph(path: &Path, lines: u64, every_column: bool) -> Result<u64> {
    let mut out = BufWriter::new(File::create(path)?);
    writeln!(out, "# tracer: function_graph")?;
    let (mut depths, mut cpu, mut seed) = ([0; 4], 0, 1u64);
    for line in 0..lines {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let pick = |shift: u32, among: u64| ((seed >> shift) % among) as usize;
        if pick(58, 32) == 0 {
            cpu = pick(56, 4);
        }
        if every_column {
            write!(
                out,
                "{:5}.{:06} |  {cpu:2})   server-{:<5} |  d..1. | ",
                line / 1_000_000,
                line % 1_000_000,
                4000 + cpu
            )?;
        } else {
            write!(out, "{cpu:2}) ")?;
        }
        // A few functions make most of the calls, and most calls are leaves.
        let name = format!("kernel_function_{}", pick(20, 2000) >> pick(40, 6));
        let (time, depth) =
            (format!("  {}.{:03} us    |", pick(32, 10), pick(44, 1000)), &mut depths[cpu]);
        match pick(50, 20) {
            step if step < *depth => {
                *depth -= 1;
                writeln!(out, "{time}  {:1$}}}", "", 2 * *depth)?;
            }
            14.. => {
                writeln!(out, "              |  {:1$}{name}() {{", "", 2 * *depth)?;
                *depth += 1;
            }
            _ => writeln!(out, "{time}  {:1$}{name}();", "", 2 * *depth)?,
        }
    }
    Ok(out.into_inner()?.metadata()?.len())
}
