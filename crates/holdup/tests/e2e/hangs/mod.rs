//! `holdup why` on processes that hung before it came.

mod channels;
mod guest;
mod locks;
mod outputs;

use std::fs;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use holdup_lab::workload;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

use crate::record::path;
use crate::run::{Run, spawn};
use crate::why::{list, tracer};

/// What a terminal shows at least.
const SCREEN: usize = 24;

/// A process group of ours that has come to rest. It is killed when the test ends.
pub struct Hung {
    leader: Child,
    /// The process to ask about.
    pid: u32,
}

fn children(pid: u32) -> Vec<u32> {
    let stat = |entry: fs::DirEntry| fs::read_to_string(entry.path().join("stat")).ok();
    let child = |stat: String| {
        let parent: u32 = stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
        stat.split(' ').next()?.parse().ok().filter(|_| parent == pid)
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(stat).filter_map(child).collect()
}

/// The state and the switches of every thread of a process and of its descendants.
fn progress(pid: u32) -> String {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let all: String =
        threads.filter_map(|it| fs::read_to_string(it.path().join("status")).ok()).collect();
    let lines =
        all.lines().filter(|line| line.starts_with("State:") || line.contains("ctxt_switches"));
    lines.map(String::from).chain(children(pid).into_iter().map(progress)).collect()
}

impl Hung {
    /// Returns once it has printed a line.
    fn moving(words: &[&str]) -> Self {
        let mut leader = spawn(Command::new(words[0]).args(&words[1..]).process_group(0));
        if leader.stdout.as_mut().unwrap().read_exact(&mut [0]).is_err() {
            panic!("{words:?}: {}", Run::finish(leader).stderr);
        }
        Self { pid: leader.id(), leader }
    }

    fn start(words: &[&str]) -> Self {
        let hung = Self::moving(words);
        hung.settle();
        hung
    }

    pub fn planted(arguments: &[&str]) -> Self {
        Self::start(&[&[workload("hangs").as_str()], arguments].concat())
    }

    /// The same words as they are, and as the first process of a PID namespace.
    fn in_and_out_of_a_namespace(words: &[&str], check: impl Fn(&Self)) {
        check(&Self::start(words));
        let mut inside =
            Self::start(&[&["unshare", "--pid", "--fork", "--mount-proc"], words].concat());
        inside.pid = children(inside.pid)[0];
        check(&inside);
    }

    fn settle(&self) {
        let mut before = String::new();
        loop {
            let now = progress(self.leader.id());
            if now == before && !now.contains("State:\tR") && !now.contains("State:\tD") {
                return;
            }
            before = now;
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    pub fn why(&self, flags: &[&str]) -> Run {
        Run::of(tracer("why", flags).args(["-p", &self.pid.to_string(), "--for", "100ms"]))
    }

    /// The first screen of the text, and the JSON.
    fn report(&self) -> (String, Value) {
        let folder = tempfile::tempdir().unwrap();
        let [text, json] = ["why.txt", "why.json"].map(|name| path(&folder, name));
        self.why(&["-o", &text, "-o", &json]).ok();
        let text = fs::read_to_string(text).unwrap();
        let screen = text.lines().take(SCREEN).collect::<Vec<_>>().join("\n");
        (screen, serde_json::from_slice(&fs::read(json).unwrap()).unwrap())
    }
}

impl Drop for Hung {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.leader), Signal::KILL);
        let _ = self.leader.wait();
    }
}

fn names(threads: &Value) -> Vec<&str> {
    threads.as_array().into_iter().flatten().map(|it| it["comm"].as_str().unwrap()).collect()
}

fn deadlocks(report: &Value) -> Vec<Vec<&str>> {
    report["deadlocks"].as_array().into_iter().flatten().map(names).collect()
}

#[track_caller]
fn called<'a>(report: &'a Value, key: &str, comm: &str) -> &'a Value {
    let found = list(report, key).iter().find(|thread| thread["comm"] == comm);
    found.unwrap_or_else(|| panic!("no {comm} in {}", report[key]))
}

fn subject(report: &Value) -> &Value {
    list(report, "still_blocked").iter().find(|it| it["tid"] == report["subject"]).unwrap()
}

/// The phrases must come in this order.
#[track_caller]
fn assert_says(screen: &str, phrases: &[&str]) {
    phrases.iter().fold(screen, |rest, phrase| {
        rest.split_once(phrase)
            .unwrap_or_else(|| panic!("{phrase:?} is not in its place in:\n{screen}"))
            .1
    });
}
