//! tracefs is left as it was found, and what is missing is named.

use std::fs;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use holdup_lab::guest::{self, TRACEFS};
use rustix::process::{Pid, Signal, kill_process};

use super::{count_in, irqsoff, planted};
use crate::run::{HOLDUP, Run, spawn};

const SETTINGS: &str = "current_tracer tracing_on tracing_thresh tracing_cpumask trace_options \
    set_event set_ftrace_filter kprobe_events buffer_size_kb";

fn instances() -> Vec<String> {
    let entries = fs::read_dir(format!("{TRACEFS}/instances")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn read(path: &str) -> String {
    fs::read_to_string(format!("{TRACEFS}/{path}")).unwrap_or_default()
}

fn state() -> Vec<String> {
    SETTINGS.split_whitespace().map(read).chain(instances()).collect()
}

/// Somebody else's setting, taken back at the end of the test.
struct Theirs(&'static str, &'static str);

impl Theirs {
    fn set(path: &'static str, value: &str, afterwards: &'static str) -> Self {
        fs::write(format!("{TRACEFS}/{path}"), value).unwrap();
        Self(path, afterwards)
    }
}

impl Drop for Theirs {
    fn drop(&mut self) {
        let _ = fs::write(format!("{TRACEFS}/{}", self.0), self.1);
    }
}

#[track_caller]
fn wait_until(seconds: u64, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up, with tracefs like this: {:?}", state());
        sleep(Duration::from_millis(20));
    }
}

fn tracing() -> Child {
    let child = spawn(Command::new(HOLDUP).args(["irqsoff", "--for", "1m"]));
    let is_running =
        |name: &String| read(&format!("instances/{name}/current_tracer")) == "irqsoff\n";
    wait_until(30, || instances().iter().any(is_running));
    child
}

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

#[test]
fn every_way_of_ending_leaves_tracefs_as_it_was() {
    if !guest::rt() {
        return;
    }
    // With this off, holdup has to change the top level too.
    let _off = Theirs::set("tracing_on", "0", "1");
    let before = state();
    for ending in [Signal::INT, Signal::TERM, Signal::HUP] {
        let child = tracing();
        assert_ne!(state(), before);
        signal(&child, ending);
        assert!(Run::finish(child).ok().stdout.contains("irqsoff tracer"));
        assert_eq!(state(), before);
    }

    let mut child = tracing();
    drop(child.stdout.take());
    signal(&child, Signal::INT);
    Run::finish(child).ok();
    assert_eq!(state(), before);

    let child = tracing();
    signal(&child, Signal::KILL);
    Run::finish(child);
    wait_until(2, || state() == before);
}

#[test]
fn the_next_run_clears_up_after_one_that_lost_its_guard_too() {
    if !guest::rt() {
        return;
    }
    let child = tracing();
    let helpers = fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id())).unwrap();
    for helper in helpers.split_whitespace() {
        kill_process(Pid::from_raw(helper.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    }
    signal(&child, Signal::KILL);
    Run::finish(child);
    assert_eq!(instances().len(), 1);
    irqsoff("--for 1ms", &[]).ok();
    assert_eq!(instances(), [""; 0]);
}

#[test]
fn other_tracing_goes_on_and_does_not_change_the_answer() {
    if !guest::rt() {
        return;
    }
    let _probe = Theirs::set("kprobe_events", "p:theirs plant_write", "");
    let _event = Theirs::set("set_event", "kprobes:theirs", "");
    let _filter = Theirs::set("set_ftrace_filter", "vfs_write", "");
    let _tracer = Theirs::set("current_tracer", "function", "nop");
    let _layout = Theirs::set("trace_options", "hex", "nohex");
    let before = state();
    let report = planted("--threshold 90ms", &["irqs 100000", "2"]).ok().json();
    assert_eq!((count_in(&report, "plant_irqs_off"), report["kernel"].is_string()), (2, true));
    assert_eq!(state(), before);
    assert!(read("kprobe_profile").split_whitespace().eq(["theirs", "2", "0"]));
}

#[test]
fn what_cannot_be_shared_is_refused_by_name() {
    if !guest::rt() {
        return;
    }
    let _calls = Theirs::set("trace_options", "nofunction-trace", "function-trace");
    let tracer = Theirs::set("current_tracer", "preemptoff", "nop");
    let before = state();
    irqsoff("--for 1ms", &[]).refused(1, "the preemptoff tracer is already in use");
    assert_eq!(state(), before);
    drop(tracer);

    let event = Theirs::set("set_event", "sched:sched_switch", "");
    let paused = Theirs::set("tracing_on", "0", "1");
    irqsoff("--for 1ms", &[]).refused(1, "set_event holds sched:sched_switch");
    drop((event, paused));

    let threshold = Theirs::set("tracing_thresh", "500", "0");
    irqsoff("--method tracer --for 1ms", &[]).refused(1, "tracing_thresh holds 500");
    drop(threshold);

    let first = tracing();
    irqsoff("--for 1ms", &[]).refused(1, "in use (tracefs instances/holdup-");
    signal(&first, Signal::INT);
    Run::finish(first).ok();
}

#[test]
fn a_missing_tracer_names_its_option() {
    if !guest::stock() {
        return;
    }
    irqsoff("--method tracer", &[]).refused(1, "CONFIG_IRQSOFF_TRACER");
    irqsoff("--functions --tracer preemptoff", &[]).refused(1, "CONFIG_PREEMPT_TRACER");
    irqsoff("--tracer wakeup_rt", &[]).refused(1, "CONFIG_SCHED_TRACER");
}

#[test]
fn a_missing_privilege_is_named() {
    if !guest::any() {
        return;
    }
    fs::copy(HOLDUP, "/tmp/holdup-for-nobody").unwrap();
    let nobody = |method| {
        let line =
            "--reuid 65534 --regid 65534 --clear-groups /tmp/holdup-for-nobody irqsoff --method";
        Run::of(Command::new("setpriv").args(line.split(' ')).arg(method).current_dir("/"))
    };
    nobody("auto").refused(1, "CAP_BPF");
    nobody("tracer").refused(1, "CAP_SYS_ADMIN");
}

#[test]
fn tracefs_need_not_be_mounted_and_stays_unmounted() {
    if !guest::rt() {
        return;
    }
    let script = format!(
        "umount -a -t tracefs; ! test -e {TRACEFS}/trace && cat /proc/mounts > /tmp/mounts && \
         {HOLDUP} irqsoff --method tracer --for 1ms && cmp /proc/mounts /tmp/mounts"
    );
    Run::of(Command::new("unshare").args(["-m", "sh", "-c", &script])).ok();
}
