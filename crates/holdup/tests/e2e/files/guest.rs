//! Fresh buffers, printed by the kernel, by trace-cmd and by holdup.

use std::fs;

use holdup_lab::guest::{self, TRACEFS};
use holdup_lab::workload;
use serde_json::json;

use super::{Scratch, assert_same_lines, counts, nanos, printed, timeline, without_header};

/// An instance, removed when dropped.
struct Instance(String);

impl Instance {
    fn new(name: &str) -> Self {
        let path = format!("{TRACEFS}/instances/{name}");
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    fn set(&self, file: &str, value: &str) {
        fs::write(format!("{}/{file}", self.0), value)
            .unwrap_or_else(|error| panic!("{file}: {error}"));
    }

    /// The `trace` file's events, with these options on.
    fn trace(&self, options: &[&str]) -> Vec<u8> {
        options.iter().for_each(|option| self.set(&format!("options/{option}"), "1"));
        let trace = fs::read(format!("{}/trace", self.0)).unwrap();
        options.iter().for_each(|option| self.set(&format!("options/{option}"), "0"));
        without_header(&trace).to_vec()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// The kernel does not tell when it reset the buffer, but each line's rounding narrows it down.
fn origin(events: &[(u64, u64, String)], latency_layout: &[u8]) -> u64 {
    let text = String::from_utf8_lossy(latency_layout);
    let micros = text.lines().filter(|line| !line.starts_with(" => ")).map(|line| {
        let digits = line[25..].split_once("us").unwrap().0.rsplit(' ').next().unwrap();
        digits.parse::<u64>().unwrap()
    });
    events.iter().zip(micros).map(|(event, micros)| event.0 - 1000 * micros + 500).min().unwrap()
}

#[test]
fn a_fresh_buffer_prints_as_the_kernel_prints_it() {
    if !guest::any() {
        return;
    }
    let (scratch, instance) = (Scratch::new(), Instance::new("printing"));
    instance.set("tracing_on", "0");
    instance.set("set_ftrace_filter", "vfs_read vfs_write");
    instance.set("current_tracer", "function");
    instance.set("set_event", "sched:sched_switch sched:sched_waking sched:sched_process_exec irq:* signal:* syscalls:sys_enter_write syscalls:sys_exit_write");
    instance.set("options/stacktrace", "1");
    instance.set("tracing_on", "1");
    instance.set("trace_marker", "a marker");
    scratch.shell(&format!("{} 20", workload("pingpong"))).ok();
    instance.set("tracing_on", "0");

    let layouts: [(&str, &[&str]); 7] = [
        ("--format default", &[]),
        ("--format latency", &["latency-format"]),
        ("--format verbose", &["latency-format", "verbose"]),
        ("--format raw", &["raw"]),
        ("--format hex", &["hex"]),
        ("--format bin", &["bin"]),
        ("-O sym-offset,sym-addr", &["sym-offset", "sym-addr"]),
    ];
    let kernels = layouts.map(|(_, options)| instance.trace(options));
    scratch.shell("trace-cmd extract -B printing -o t.dat").ok();
    let file = scratch.path("t.dat");
    let events = timeline(&file);
    assert!(events.len() > 200 && counts(&file).contains_key("kernel_stack"));
    let origin = origin(&events, &kernels[1]);
    for ((arguments, _), theirs) in layouts.iter().zip(&kernels) {
        assert_same_lines(&printed(&file, &format!("{arguments} --origin {origin}")), theirs);
    }
}

#[test]
fn a_recording_has_trace_cmds_events_and_times_in_every_version() {
    if !guest::rt() {
        return;
    }
    let (_two, scratch) = (guest::two_cpus(), Scratch::new());
    let pingpong = workload("pingpong");
    scratch
        .shell(&format!(
            "trace-cmd record -B versions -e sched_switch -e sched_waking -e raw_syscalls --compression zstd -o zstd.dat {pingpong} 100
             trace-cmd convert -i zstd.dat --compression none -o plain.dat
             trace-cmd convert -i plain.dat --file-version 6 -o six.dat
             trace-cmd report -t zstd.dat > report.txt"
        ))
        .ok();
    let report = fs::read_to_string(scratch.path("report.txt")).unwrap();
    let event = |line: &str| {
        let (task, rest) = line.split_once(" [00")?;
        let mut words = rest.split_whitespace().skip(1);
        let tid = task.trim().rsplit('-').next()?.parse().ok()?;
        Some((nanos(words.next()?), tid, words.next()?.trim_end_matches(':').to_owned()))
    };
    let theirs: Vec<_> = report.lines().filter_map(event).collect();
    assert!(theirs.len() > 1000);
    for file in ["zstd.dat", "plain.dat", "six.dat", "report.txt"] {
        assert!(timeline(&scratch.path(file)) == theirs, "{file}");
    }
}

#[test]
fn why_on_a_recording_names_the_threads_that_a_live_run_names() {
    if !guest::any() {
        return;
    }
    let (scratch, stalls) = (Scratch::new(), workload("stalls"));
    let chain_of = |command: &str| {
        let report = scratch.shell(command).ok().json();
        // On one emulated CPU, waiting for it may take longer than any sleep.
        let mut causes = report["causes"].as_array().unwrap().iter();
        causes.find(|cause| cause["kind"] == "timer").map(|cause| cause["via"].clone())
    };
    let live = chain_of(&format!("$HOLDUP why --json -- {stalls} chain"));
    assert_eq!(live, Some(json!(["stalls", "middle", "sleeper"])));
    let events = "-e sched_switch -e sched_waking -e sched_process_fork";
    // The timer is known by its stack, or else by its events.
    for more in ["-T", "-e hrtimer_expire_entry -e hrtimer_expire_exit"] {
        scratch
            .shell(&format!(
                "trace-cmd record -B chain {events} {more} {stalls} chain; trace-cmd report > t.txt"
            ))
            .ok();
        for file in ["trace.dat", "t.txt"] {
            assert_eq!(
                chain_of(&format!("$HOLDUP report {file} --json --thread stalls")),
                live,
                "{file} with {more}"
            );
        }
    }
}
