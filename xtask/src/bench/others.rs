//! What a load pays while a tracer is attached to a process, and what programs pay that are not traced at all.

use std::io::Read;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use super::Bench;
use super::process::{Running, tool};
use super::table::{Comparison, Sample, contender};

/// A process that is killed when this is dropped.
pub struct Background(pub Child);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub type Tracer<'a> = Box<dyn Fn(u32) -> Command + 'a>;

pub fn holdup<'a>(bench: &'a Bench, arguments: &'a str) -> (String, Tracer<'a>) {
    let command = move |pid| {
        let mut command = tool(bench.holdup(), &format!("{arguments} -p {pid}"));
        command.current_dir(bench.file(""));
        command
    };
    (format!("holdup {arguments}"), Box::new(command))
}

/// Measures `load` with each tracer attached to `pid` in turn.
pub fn compare(
    bench: &Bench,
    [title, measure]: [&str; 2],
    pid: u32,
    tracers: &[(String, Tracer<'_>)],
    load: &dyn Fn() -> Result<f64>,
) -> Result<()> {
    let under = |tracer: Option<&Tracer<'_>>| {
        let running = tracer.map(|tracer| bench.attach(tracer(pid))).transpose()?;
        let value = load()?;
        let usage = running.map(Running::interrupt).transpose()?;
        Ok(Sample { value, more: usage.map(|usage| usage.columns()).unwrap_or_default() })
    };
    let contenders =
        tracers.iter().map(|(name, tracer)| contender(name, move || under(Some(tracer)))).collect();
    bench.compare(Comparison {
        title,
        measure,
        baseline: Some(contender("no tracer", || under(None))),
        contenders,
    })
}

pub fn bystander(bench: &Bench) -> Result<()> {
    let mut idle = tool(holdup_lab::workload("edges"), "");
    let mut idle =
        Background(idle.env("AWAIT", "1").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    idle.0.stdout.as_mut().context("a pipe")?.read_exact(&mut [0])?;
    let tracers =
        ["offwake", "why", "trace --call-graph dwarf"].map(|arguments| holdup(bench, arguments));
    let cases = [
        (["A context switch that is not traced", "us a switch"], "pingpong 100000"),
        (["A system call that is not traced", "us a call"], "syscalls loop 3000000"),
    ];
    cases.into_iter().try_for_each(|(labels, workload)| {
        compare(bench, labels, idle.0.id(), &tracers, &|| {
            Ok(bench.per_operation(workload, None)?.value)
        })
    })
}
