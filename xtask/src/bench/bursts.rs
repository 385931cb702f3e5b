//! How many stacks stay whole where new ones come fastest.

use std::io::Read;
use std::process::Stdio;

use anyhow::{Context, Result};

use super::Bench;
use super::others::Background;
use super::process::tool;
use super::table::{Comparison, contender};
use crate::shell::{read, root};

const TRACE: &str = "trace --call-graph dwarf -o /dev/null --";

pub fn whole_stacks(bench: &Bench) -> Result<()> {
    let bursts = holdup_lab::workload("bursts");
    let mut crowd = tool(&bursts, "crowd 15000");
    let mut crowd =
        Background(crowd.env("AWAIT", "1").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    crowd.0.stdout.as_mut().context("a pipe")?.read_exact(&mut [0])?;
    let (scratch, rustc) = (
        bench.file(""),
        read(&mut tool("rustc", "--print sysroot"))?.trim().to_owned() + "/bin/rustc",
    );
    let (scratch, source) = (scratch.display(), root().join("lab/build.rs"));
    let browser = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync \
        --disable-background-networking --disable-component-update";
    let cases = [
        (
            "trace on rustc",
            format!("{TRACE} {rustc} --edition 2024 -O {} -o {scratch}/out", source.display()),
        ),
        (
            "trace on chromium",
            format!(
                "{TRACE} chromium {browser} --user-data-dir={scratch}/user --dump-dom about:blank"
            ),
        ),
        ("offwake on a JIT with a 20 KB stack", format!("offwake -- {bursts} jit 20000")),
        ("offwake on 15,000 threads that start", format!("offwake -- {bursts} threads 15000")),
        ("why attaching to 15,000 threads", format!("why --for 100ms -p {}", crowd.0.id())),
    ];
    let contenders = cases
        .iter()
        .map(|(name, arguments)| {
            contender(*name, || Ok(bench.measure(tool(bench.holdup(), arguments))?.sample()))
        })
        .collect();
    bench.compare(Comparison {
        title: "Bursts of new stacks",
        measure: "s",
        baseline: None,
        contenders,
    })
}
