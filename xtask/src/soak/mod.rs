//! Long runs in which nothing may grow: `offwake` while processes and threads come and go, and
//! beside it the flight recorder while new stacks and new executables never stop.

pub mod watch;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use holdup_lab::{truth, workload};
use serde_json::Value;

use crate::cargo;

/// How much memory may grow over the second half, once the tables of fixed size have filled.
const MAX_GROWTH_KB: u64 = 4096;
const MAX_MORE_FILES: usize = 2;
/// Memory rises and falls with each epoch, so it is the peaks of each tenth that are compared.
const SAMPLE_EVERY: Duration = Duration::from_millis(100);
const STACKS_A_SECOND: u64 = 2_000;
const EXECUTABLES: u64 = 1_500;

#[derive(Clone, Copy, Default)]
struct Usage {
    resident_kb: u64,
    open_files: usize,
}

/// A running holdup.
struct Watched {
    name: &'static str,
    child: Child,
    messages: PathBuf,
    /// For each tenth of the run so far.
    peaks: [Usage; 9],
}

impl Watched {
    fn start(name: &'static str, command: &mut Command, folder: &Path) -> Result<Self> {
        let messages = folder.join(format!("{name}.stderr"));
        let child = command.stderr(File::create(&messages)?).spawn()?;
        Ok(Self { name, child, messages, peaks: Default::default() })
    }

    fn sample(&mut self, tenth: usize) -> Result<()> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let resident = status.lines().find_map(|line| {
            line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<u64>().ok()
        });
        let ended = || format!("{} has ended: {}", self.name, self.said().unwrap_or_default());
        let resident = resident.with_context(ended)?;
        let files = fs::read_dir(format!("/proc/{}/fd", self.child.id()))?.count();
        let peak = &mut self.peaks[tenth];
        peak.resident_kb = peak.resident_kb.max(resident);
        peak.open_files = peak.open_files.max(files);
        Ok(())
    }

    fn said(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.messages)?)
    }

    fn wait(&mut self) -> Result<()> {
        ensure!(self.child.wait()?.success(), "{} failed: {}", self.name, self.said()?);
        Ok(())
    }

    /// The first tenth is left out, since starting takes memory that is given back.
    fn check_flat(&self) -> Result<()> {
        let (earlier, last) = (&self.peaks[1..5], self.peaks[8]);
        let name = self.name;
        ensure!(
            earlier.iter().any(|peak| last.resident_kb <= peak.resident_kb + MAX_GROWTH_KB),
            "the memory of {name} grew"
        );
        ensure!(
            earlier.iter().any(|peak| last.open_files <= peak.open_files + MAX_MORE_FILES),
            "the open files of {name} grew"
        );
        Ok(())
    }
}

pub fn run(seconds: u64) -> Result<()> {
    let holdup = cargo::executable("build --release", "holdup")?;
    let folder = tempfile::tempdir()?;
    let (holdup, folder) = (Path::new(&holdup), folder.path());
    let (report, window) = (folder.join("report.json"), folder.join("window.holdup"));

    let mut command = Command::new(holdup);
    command.args(["offwake", "-m", "0", "-o"]).arg(&report);
    command.args(["--", &workload("churn"), &seconds.to_string()]);
    let mut offwake = Watched::start("offwake", &mut command, folder)?;
    let mut command = record(holdup, &["--last", "1s"], &window, seconds, EXECUTABLES);
    let mut recorder = Watched::start("record", &mut command, folder)?;

    let started = Instant::now();
    for tenth in 0..9 {
        let until = Duration::from_secs(seconds) * (tenth as u32 + 1) / 10;
        while started.elapsed() < until {
            std::thread::sleep(SAMPLE_EVERY);
            offwake.sample(tenth)?;
            recorder.sample(tenth)?;
        }
        let columns = [&offwake, &recorder].map(|run| {
            let Usage { resident_kb, open_files } = run.peaks[tenth];
            format!("{}: {resident_kb:>6} kB, {open_files} open files", run.name)
        });
        println!("{:>4} s   {}", until.as_secs(), columns.join("   "));
    }
    offwake.wait()?;
    recorder.wait()?;

    check_sleeps(&serde_json::from_slice(&fs::read(report)?)?, &offwake.said()?)?;
    ensure!(truth(&recorder.said()?, "executables") == EXECUTABLES, "not all executables ran");
    check_window(holdup, &window, seconds)?;
    offwake.check_flat()?;
    recorder.check_flat()
}

/// Records both of `novelty`'s workloads. The executables are made beside the file.
fn record(holdup: &Path, flags: &[&str], file: &Path, seconds: u64, executables: u64) -> Command {
    let both = format!(
        r#""$1" executables {executables} {seconds} "${{2%/*}}" &
           "$1" stacks {STACKS_A_SECOND} {seconds} 32 && wait $!"#
    );
    let mut command = Command::new(holdup);
    command.arg("record").args(flags).arg("-o").arg(file);
    command.args(["--", "sh", "-c", &both, "sh", &workload("novelty")]).arg(file);
    command
}

fn functions(row: &Value) -> impl DoubleEndedIterator<Item = &str> {
    row["stack"].as_array().into_iter().flatten().filter_map(|frame| frame["function"].as_str())
}

fn check_sleeps(report: &Value, messages: &str) -> Result<()> {
    let has = |row: &Value, name: &str| functions(row).any(|function| function == name);
    let rows = report["stacks"].as_array().context("a report with stacks")?.iter();
    let planted = rows.filter(|row| {
        has(row, "counted_sleep")
            && has(row, "do_nanosleep")
            && row["waker"]["comm"] != "[preempted]"
    });
    let seen: u64 = planted.filter_map(|row| row["count"].as_u64()).sum();
    let (lost, truth) = (report["lost"].as_u64().unwrap_or(0), truth(messages, "sleeps"));
    println!("{seen} sleeps seen and {lost} events lost, of {truth} planted");
    ensure!(seen + lost == truth, "seen plus lost is not the truth");
    Ok(())
}

/// The window's stacks must be the workload's last, and the file must hold no others.
fn check_window(holdup: &Path, window: &Path, seconds: u64) -> Result<()> {
    let view = ["report", "--json", "--view", "stacks"];
    let output = Command::new(holdup).args(view).arg(window).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let spelled = |row| {
        let bits =
            functions(row).rev().filter_map(|f| ["zero", "one"].iter().position(|&n| n == f));
        let bits: Vec<_> = bits.collect();
        (bits.len() == 32).then(|| bits.iter().fold(0, |number, &bit| 2 * number + bit as u64))
    };
    let rows = report["stacks"].as_array().context("a report with stacks")?.iter();
    let numbers: Vec<_> = rows.filter_map(spelled).filter(|&number| number != 0).collect();
    let (first, last) = numbers.iter().min().zip(numbers.iter().max()).context("no new stack")?;
    println!("the window has {} of the new stacks, from {first} to {last}", numbers.len());
    let planted = STACKS_A_SECOND * seconds;
    ensure!(
        planted.saturating_sub(2 * STACKS_A_SECOND) <= *first && *last <= planted,
        "the window's stacks are not the last of the {planted}"
    );

    // A report does not show a stack that no event uses, but the file's size does.
    let whole = window.with_file_name("one-second.holdup");
    let output = record(holdup, &[], &whole, 1, EXECUTABLES.div_ceil(seconds)).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let (size, expected) = (fs::metadata(window)?.len(), fs::metadata(whole)?.len());
    println!("its file has {size} bytes, and that of a whole run of one second has {expected}");
    ensure!(size <= expected * 3 / 2, "the file holds more than the window");
    Ok(())
}
