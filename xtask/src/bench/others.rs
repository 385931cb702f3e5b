//! What a real server pays for being traced, and what programs pay that are not traced at all.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Bench;
use super::offwake::offcputime;
use super::process::{Running, perf, tool};
use super::table::{Comparison, Sample, contender};
use crate::shell::read;

/// A process that is killed when this is dropped.
pub struct Background(pub Child);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

type Tracer<'a> = Box<dyn Fn(u32) -> Command + 'a>;

fn holdup<'a>(bench: &'a Bench, arguments: &'a str) -> (String, Tracer<'a>) {
    let command = move |pid| {
        let mut command = tool(bench.holdup(), &format!("{arguments} -p {pid}"));
        command.current_dir(bench.file(""));
        command
    };
    (format!("holdup {arguments}"), Box::new(command))
}

/// Measures `load` with each tracer attached to `pid` in turn.
fn compare(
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

pub fn server(bench: &Bench) -> Result<()> {
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut redis = tool("redis-server", &format!("--bind 127.0.0.1 --port {port}"));
    let redis = Background(
        redis.args(["--save", ""]).current_dir(bench.file("")).stdout(Stdio::null()).spawn()?,
    );
    let listens = |_: &u32| {
        TcpStream::connect(("127.0.0.1", port))
            .inspect_err(|_| std::thread::sleep(Duration::from_millis(50)))
            .is_ok()
    };
    ensure!((0..100).any(|attempt| listens(&attempt)), "redis did not start");
    let load = || {
        let table = read(&mut tool(
            "redis-benchmark",
            &format!("-h 127.0.0.1 -p {port} -t get -n 50000 -c 10 --csv"),
        ))?;
        let per_second = table
            .lines()
            .last()
            .and_then(|row| row.split(',').nth(1)?.trim_matches('"').parse::<f64>().ok());
        Ok(1e6 / per_second.context("redis-benchmark printed no rate")?)
    };
    let tracers: [(String, Tracer<'_>); 6] = [
        ("offcputime -p".into(), Box::new(offcputime)),
        holdup(bench, "offwake"),
        holdup(bench, "why"),
        holdup(bench, "record -o redis.holdup"),
        holdup(bench, "trace --call-graph dwarf -o /dev/null"),
        (
            "perf trace --call-graph dwarf".into(),
            Box::new(|pid| {
                perf(&format!("trace -m 512M --call-graph dwarf -o /dev/null -p {pid}"))
            }),
        ),
    ];
    compare(bench, ["redis under redis-benchmark", "us a request"], redis.0.id(), &tracers, &load)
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
