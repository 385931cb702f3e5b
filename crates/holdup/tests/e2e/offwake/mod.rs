//! `holdup offwake`, and the stack engine under it, against planted truth.

mod foreign;
mod guest;
mod loss;
mod memos;
mod names;
mod output;
mod programs;
mod refusals;
mod stacks;
mod targets;
mod wakers;

use holdup_lab::workload;
use serde_json::Value;

use crate::run::{Run, functions, holdup, live_on_host, passes_through};

/// A finished run with `--json`.
struct Report {
    json: Value,
    stderr: String,
}

/// Traces a workload from its start.
fn offwake(flags: &[&str], program: &str, args: &[&str]) -> Report {
    offwake_command(flags, &[&[workload(program).as_str()], args].concat())
}

fn offwake_command(flags: &[&str], command: &[&str]) -> Report {
    Report::of(holdup(&[&["offwake", "--json"], flags, &["--"], command].concat()))
}

impl Report {
    #[track_caller]
    fn of(run: Run) -> Self {
        let run = run.ok();
        Self { json: run.json(), stderr: run.stderr }
    }

    fn all(&self) -> Vec<&Value> {
        self.json["stacks"].as_array().unwrap().iter().collect()
    }

    /// The rows whose sleeper passes through these functions. There must be some.
    #[track_caller]
    fn under(&self, names: &[&str]) -> Vec<&Value> {
        let rows: Vec<_> =
            self.all().into_iter().filter(|row| passes_through(&row["stack"], names)).collect();
        assert!(!rows.is_empty(), "no stack has {names:?}:\n{}", self.summary());
        rows
    }

    /// Like `under`, without what nobody planted: preemption, page faults and PREEMPT_RT's sleeping spinlocks.
    #[track_caller]
    fn blocked_under(&self, names: &[&str]) -> Vec<&Value> {
        let incidental =
            |name: &&str| ["schedule_rtlock", "asm_exc_page_fault", "do_mem_abort"].contains(name);
        let planted = |row: &&Value| {
            waker(row) != "[preempted]" && !functions(&row["stack"]).iter().any(incidental)
        };
        let rows: Vec<_> = self.under(names).into_iter().filter(planted).collect();
        assert!(!rows.is_empty(), "nothing blocked under {names:?}:\n{}", self.summary());
        rows
    }

    fn of_thread(&self, comm: &str) -> Vec<&Value> {
        self.all().into_iter().filter(|row| row["comm"] == comm).collect()
    }

    fn truth(&self, key: &str) -> u64 {
        holdup_lab::truth(&self.stderr, key)
    }

    fn note(&self, phrase: &str) -> Option<&str> {
        self.json["notes"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(Value::as_str)
            .find(|note| note.contains(phrase))
    }

    fn summary(&self) -> String {
        let line = |row: &&Value| {
            format!(
                "{} {} {:?} <- {}\n",
                row["value"],
                row["comm"],
                functions(&row["stack"]),
                waker(row)
            )
        };
        self.all().iter().rev().take(30).map(line).collect::<String>()
            + &self.json["notes"].to_string()
    }
}

fn waker(row: &Value) -> &str {
    row["waker"]["comm"].as_str().unwrap_or_default()
}

fn nanos(rows: &[&Value]) -> u64 {
    rows.iter().map(|row| row["value"].as_u64().unwrap() * 1000).sum()
}

fn count(rows: &[&Value]) -> u64 {
    rows.iter().map(|row| row["count"].as_u64().unwrap()).sum()
}

fn is_whole(stack: &Value) -> bool {
    !functions(stack)
        .iter()
        .any(|name| ["[stack cut]", "[unwind failed]", "[stack lost]"].contains(name))
}

/// In percent. Under emulation, the code around a wait takes milliseconds.
fn tolerance() -> u64 {
    if holdup_lab::kernel() == holdup_lab::Kernel::Host { 3 } else { 10 }
}
