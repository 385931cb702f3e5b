//! What real servers pay for being traced.
//!
//! A server and its client share the first CPU. Every request then costs the same switches in each run,
//! and no time goes to waking an idle CPU, which on a virtual machine varies by more than a tracer adds.

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Bench;
use super::offwake::offcputime;
use super::others::{Background, Tracer, compare, holdup};
use super::process::{perf, tool};
use super::table::{Comparison, Sample, contender};
use crate::shell::read;

const POSTGRES: &str = "/usr/lib/postgresql/15/bin";
/// PostgreSQL refuses to run as root.
const UNPRIVILEGED: &str = "setpriv --reuid=nobody --regid=nogroup --clear-groups";

const QUERIES: f64 = 15_000.0;

fn pinned(words: &str) -> Command {
    tool("taskset", &format!("-c 0 {words}"))
}

/// Starts a server on a free port, which `command` gets.
fn serve(command: impl FnOnce(u16) -> Command) -> Result<(Background, u16)> {
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let server = Background(command(port).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    let listens = || {
        std::thread::sleep(Duration::from_millis(200));
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    };
    ensure!((0..50).any(|_| listens()), "the server did not start");
    Ok((server, port))
}

fn start_redis(bench: &Bench, flags: &str) -> Result<(Background, u16)> {
    serve(|port| {
        let mut redis = pinned(&format!("redis-server --bind 127.0.0.1 --port {port} {flags}"));
        redis.args(["--save", ""]).current_dir(bench.file(""));
        redis
    })
}

/// In microseconds a request.
fn load_redis(port: u16, requests: u32, clients: u32) -> Result<f64> {
    let flags = format!("-h 127.0.0.1 -p {port} -t get -n {requests} -c {clients} --csv");
    let table = read(&mut pinned(&format!("redis-benchmark {flags}")))?;
    let rate = table
        .lines()
        .last()
        .and_then(|row| row.split(',').nth(1)?.trim_matches('"').parse::<f64>().ok());
    Ok(1e6 / rate.context("redis-benchmark printed no rate")?)
}

/// A unix listener makes `requests` hook system calls. The runs are short, so that many rounds are cheap.
pub fn requests(bench: &Bench) -> Result<()> {
    let cases = [
        ("Requests from one client", 1, ""),
        ("From 50 clients", 50, ""),
        ("From one client, with a unix listener too", 1, "--unixsocket redis.socket"),
    ];
    cases.into_iter().try_for_each(|(title, clients, flags)| {
        let (server, port) = start_redis(bench, flags)?;
        let tracers = [holdup(bench, "why"), holdup(bench, "requests")];
        // Learning the stacks costs both the same, and would flatter the ratio.
        let load =
            || load_redis(port, 10_000, clients).and_then(|_| load_redis(port, 25_000, clients));
        compare(bench, [title, "us a request"], server.0.id(), &tracers, &load)
    })
}

/// Memory must be the same for both lengths.
pub fn many_requests(bench: &Bench) -> Result<()> {
    let (server, port) = start_redis(bench, "")?;
    let cases = [("Half a million requests from 20 clients", 500_000), ("Two million", 2_000_000)];
    cases.into_iter().try_for_each(|(title, requests)| {
        let tracers = [holdup(bench, "why"), holdup(bench, "requests")];
        let load = || load_redis(port, requests, 20);
        compare(bench, [title, "us a request"], server.0.id(), &tracers, &load)
    })
}

pub fn redis(bench: &Bench) -> Result<()> {
    let (server, port) = start_redis(bench, "")?;
    let load = || load_redis(port, 30_000, 1);
    let perf_trace = |pid| perf(&format!("trace -m 512M --call-graph dwarf -o /dev/null -p {pid}"));
    let tracers: [(String, Tracer<'_>); 4] = [
        ("offcputime -p".into(), Box::new(offcputime)),
        holdup(bench, "offwake"),
        holdup(bench, "why"),
        holdup(bench, "record -o redis.holdup"),
    ];
    let calls: [(String, Tracer<'_>); 2] = [
        ("perf trace --call-graph dwarf".into(), Box::new(perf_trace)),
        holdup(bench, "trace --call-graph dwarf -o /dev/null"),
    ];
    compare(
        bench,
        ["redis under redis-benchmark", "us a request"],
        server.0.id(),
        &tracers,
        &load,
    )?;
    compare(bench, ["redis's system calls", "us a request"], server.0.id(), &calls, &load)
}

pub fn postgres(bench: &Bench) -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::os::unix::fs::chown(&folder, Some(65534), None)?;
    let data = folder.path().display();
    read(
        pinned(&format!(
            "{UNPRIVILEGED} {POSTGRES}/initdb --no-sync -A trust -U postgres -D {data}"
        ))
        .current_dir("/"),
    )?;
    let (server, port) = serve(|port| {
        pinned(&format!(
            "{UNPRIVILEGED} {POSTGRES}/postgres -D {data} -k {data} -h 127.0.0.1 -p {port} -F"
        ))
    })?;
    let pgbench = |flags: &str| {
        pinned(&format!("{POSTGRES}/pgbench -h 127.0.0.1 -p {port} -U postgres {flags} postgres"))
    };
    read(&mut pgbench("-i -q"))?;
    // offcputime follows no children, so each tracer attaches to the backend while the client waits.
    let script = bench.file("queries.sql");
    let query =
        "\\set id random(1, 100000)\nSELECT abalance FROM pgbench_accounts WHERE aid = :id;\n";
    std::fs::write(
        &script,
        format!("\\if :is_first = 1\n\\sleep 1500 ms\n\\set is_first 0\n\\endif\n{query}"),
    )?;
    let under = |tracer: Option<&Tracer<'_>>| {
        let flags = format!("-n -M prepared -t {QUERIES} -r -D is_first=1 -f {}", script.display());
        let client = pgbench(&flags).stdout(Stdio::piped()).spawn()?;
        std::thread::sleep(Duration::from_millis(200));
        let backend =
            read(&mut tool("pgrep", &format!("-n -P {}", server.0.id())))?.trim().parse()?;
        let running = tracer.map(|tracer| bench.attach(tracer(backend))).transpose()?;
        let report = String::from_utf8(client.wait_with_output()?.stdout)?;
        let rate: f64 = report
            .split("tps = ")
            .nth(1)
            .and_then(|rest| rest.split(' ').next())
            .context("no rate")?
            .parse()?;
        let more =
            running.map(|running| running.interrupt()).transpose()?.map(|usage| usage.columns());
        Ok(Sample { value: (QUERIES / rate - 1.5) / QUERIES * 1e6, more: more.unwrap_or_default() })
    };
    let tracers: [(String, Tracer<'_>); 3] = [
        ("offcputime -p".into(), Box::new(offcputime)),
        holdup(bench, "offwake"),
        holdup(bench, "why"),
    ];
    bench.compare(Comparison {
        title: "PostgreSQL under pgbench",
        measure: "us a query",
        baseline: Some(contender("no tracer", || under(None))),
        contenders: tracers
            .iter()
            .map(|(name, tracer)| contender(name, || under(Some(tracer))))
            .collect(),
    })
}
