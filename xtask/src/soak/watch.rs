//! `watch` on redis under a light load, with planted stalls, a restart of the service and a full disk.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{SAMPLE_EVERY, Usage, Watched};
use crate::shell::{command, read};
use crate::{cargo, fleet};

const PERIODS: u32 = 30;
const STALLS: u32 = 80;
/// Each planted stall has a length of its own, by which it is found again.
const SHORTEST_MS: u64 = 250;
const STEP_MS: u64 = 6;
const BETWEEN_REQUESTS: Duration = Duration::from_millis(4);
/// In hundredths of the run. They come after the tenths with which the last is compared.
const RESTART_AT: u32 = 55;
const DISK_IS_FULL: std::ops::Range<u32> = 62..74;

/// It has a cgroup of its own for as long as it runs, as under systemd.
struct Redis {
    child: Child,
    cgroup: PathBuf,
    connection: Option<BufReader<UnixStream>>,
}

impl Redis {
    fn start(folder: &Path) -> Result<Self> {
        let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
        let root = roots.iter().find(|root| root.join("cgroup.controllers").exists());
        let cgroup =
            root.context("no cgroup v2")?.join(format!("holdup-soak-{}", std::process::id()));
        fs::create_dir(&cgroup)?;
        let script = r#"echo $$ >"$0/cgroup.procs" && exec nice -n -10 redis-server --port 0 \
            --unixsocket redis.sock --save "" --enable-debug-command yes"#;
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).arg(&cgroup).current_dir(folder).stdout(Stdio::null());
        let mut redis = Self { child: shell.spawn()?, cgroup, connection: None };
        redis.connection = (0..300).find_map(|_| {
            sleep(Duration::from_millis(100));
            UnixStream::connect(folder.join("redis.sock")).ok().map(BufReader::new)
        });
        Ok(redis)
    }

    fn ask(&mut self, request: &str) -> Result<()> {
        let (connection, mut reply) =
            (self.connection.as_mut().context("redis did not start")?, String::new());
        connection.get_mut().write_all(format!("{request}\r\n").as_bytes())?;
        connection.read_line(&mut reply)?;
        ensure!(reply == "+OK\r\n", "redis answered {reply:?}");
        Ok(())
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = fs::remove_dir(&self.cgroup);
    }
}

pub fn run(seconds: u64) -> Result<()> {
    crate::setup::install_python()?;
    let folder = tempfile::tempdir()?;
    let (folder, length) = (folder.path(), Duration::from_secs(seconds));
    // With a copy, the checkout can be built again meanwhile.
    let (holdup, disk) = (folder.join("holdup"), folder.join("disk"));
    fs::copy(cargo::executable("build --release", "holdup")?, &holdup)?;
    fs::create_dir(&disk)?;
    let redis = Redis::start(folder)?;

    let mut small = command("unshare --mount sh -c");
    small.arg(r#"mount -t tmpfs -o size=32M small "$0" && exec "$@""#).arg(&disk).arg(&holdup);
    small.args([
        "watch",
        "--trigger",
        "200ms",
        "--every",
        &format!("{}ms", (length / PERIODS).as_millis()),
    ]);
    small.arg("--cgroup").arg(&redis.cgroup).arg("--dir").arg(&disk);
    let mut watch = Watched::start("watch", &mut small, folder)?;
    let seen = PathBuf::from(format!("/proc/{}/root{}", watch.child.id(), disk.display()));

    let result = load(&mut watch, redis, (folder, &seen), length)
        .and_then(|planted| check(&holdup, &seen, &planted, &watch.said()?));
    kill_process(Pid::from_child(&watch.child), Signal::TERM)?;
    watch.wait()?;
    let log = watch.said()?;
    log.lines().filter(|line| !line.contains("debugCommand")).for_each(|line| println!("{line}"));
    result.and_then(|()| watch.check_flat())
}

/// Whether the last word of the log on this is that the hooks are in place.
fn is_tracing(log: &str) -> bool {
    let turns = ["holdup: tracing", "holdup: paused", "holdup: the cgroup"];
    let last = log.lines().rfind(|line| turns.iter().any(|turn| line.starts_with(turn)));
    last.is_some_and(|line| line.starts_with(turns[0]))
}

/// Returns the milliseconds of the stalls that were planted. The last tenth has none, so that
/// all are in the files by the end.
fn load(
    watch: &mut Watched,
    mut redis: Redis,
    (folder, disk): (&Path, &Path),
    length: Duration,
) -> Result<Vec<u64>> {
    let (started, filler) = (Instant::now(), disk.join("filler"));
    let (mut planted, mut was_tracing) = (Vec::new(), false);
    for hundredth in 0..100 {
        if hundredth == RESTART_AT {
            drop(redis);
            redis = Redis::start(folder)?;
            was_tracing = false;
        }
        if hundredth == DISK_IS_FULL.start {
            ensure!(fs::write(&filler, vec![1; 32 << 20]).is_err(), "the disk did not fill");
        } else if hundredth == DISK_IS_FULL.end {
            fs::remove_file(&filler)?;
        }
        let tenth = hundredth as usize / 10;
        while started.elapsed() < length * (hundredth + 1) / 100 {
            let sampled = Instant::now();
            while sampled.elapsed() < SAMPLE_EVERY {
                redis.ask(&format!("SET key{} value", started.elapsed().subsec_millis()))?;
                sleep(BETWEEN_REQUESTS);
            }
            if tenth < watch.peaks.len() {
                watch.sample(tenth)?;
            }
            let count = planted.len() as u32;
            let is_due = count < STALLS && started.elapsed() > length * 9 / 10 * count / STALLS;
            let is_tracing = is_tracing(&watch.said()?);
            if is_due && is_tracing && was_tracing {
                let ms = SHORTEST_MS + STEP_MS * u64::from(count);
                redis.ask(&format!("DEBUG SLEEP {}", ms as f64 / 1000.0))?;
                planted.push(ms);
                sleep(BETWEEN_REQUESTS);
            }
            was_tracing = is_tracing;
        }
        if let Some(Usage { resident_kb, open_files }) =
            watch.peaks.get(tenth).filter(|_| hundredth % 10 == 9)
        {
            println!(
                "{:>4} s   {resident_kb:>6} kB, {open_files} open files",
                started.elapsed().as_secs()
            );
        }
    }
    let stat = fs::read_to_string(format!("/proc/{}/stat", watch.child.id()))?;
    let ticks: u64 = stat.split(' ').skip(13).take(2).filter_map(|it| it.parse::<u64>().ok()).sum();
    println!("holdup used {:.1} s of CPU time", ticks as f64 / 100.0);
    Ok(planted)
}

fn check(holdup: &Path, disk: &Path, planted: &[u64], log: &str) -> Result<()> {
    ensure!(planted.len() == STALLS as usize, "only {} stalls could be planted", planted.len());
    for phrase in ["tracing again", "No space left on device", "the disk takes files again"] {
        ensure!(log.contains(phrase), "the log never says \"{phrase}\"");
    }
    let logged = log.matches("slept on a timer in debugCommand").count();
    ensure!(logged == planted.len(), "the log has {logged} of {} stalls", planted.len());

    let mut slept = Vec::new();
    let recordings = files(disk, "*.holdup")?;
    for (path, _) in &recordings {
        let report = read(Command::new(holdup).args(["report", "--busy", "--json", path]))?;
        let report: Value = serde_json::from_str(&report)?;
        let firsts = report["stalls"].as_array().into_iter().flatten().map(|it| &it["causes"][0]);
        let sleeps =
            firsts.filter(|it| it["summary"].to_string().contains("timer in debugCommand"));
        slept.extend(sleeps.filter_map(|cause| cause["ns"].as_u64()));
    }
    let is_saved =
        |ms: &&u64| slept.iter().any(|ns| ns.abs_diff(*ms * 1_000_000) < STEP_MS * 500_000);
    let missing: Vec<_> = planted.iter().filter(|ms| !is_saved(ms)).collect();
    ensure!(missing.is_empty(), "no recording has the stalls of {missing:?} ms");

    let query = "SELECT count(*) FILTER (abs(next - epoch_us(time) - period_ns / 1000) > 1) AS gaps,
        sum(lost) AS lost, sum(untraced_ns) / 1e6 AS untraced_ms, sum(stalls) AS stalls,
        (SELECT count(*) FROM causes) / count(*) AS rows_a_table,
        (SELECT sum(ns) / 1e6 FROM causes WHERE function = 'debugCommand' AND kind = 'timer') AS planted_ms
        FROM (SELECT *, lead(epoch_us(time)) OVER (ORDER BY time) AS next FROM periods)";
    let sums = &fleet::script(&["ask", &disk.to_string_lossy(), query])?[0][0];
    let truth = planted.iter().sum::<u64>() as f64;
    println!("All {logged} stalls, of {truth} ms, are logged and saved. The tables say: {sums}");
    for (what, files) in [("tables", files(disk, "*.parquet")?), ("recordings", recordings)] {
        let bytes = files.iter().map(|file| file.1).sum::<u64>() / files.len().max(1) as u64;
        println!("{} {what} of {bytes} bytes on average", files.len());
    }
    ensure!(sums["gaps"] == 0, "there are gaps between the periods");
    let found = sums["planted_ms"].as_f64().unwrap_or(0.0);
    ensure!((found - truth).abs() < truth / 100.0, "the tables have {found} ms of the stalls");
    Ok(())
}

/// With their sizes.
fn files(folder: &Path, pattern: &str) -> Result<Vec<(String, u64)>> {
    let found = read(command("find").arg(folder).args(["-name", pattern]))?;
    found.lines().map(|path| Ok((path.into(), fs::metadata(path)?.len()))).collect()
}
