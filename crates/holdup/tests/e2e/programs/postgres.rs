//! PostgreSQL: a row lock, and commits.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use holdup_lab::{installed, need};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{explain, leads_with, share, wait_until};
use crate::record::path;
use crate::run::{Run, live_on_host, spawn};
use crate::why::Server;

/// The server refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub server: Server,
    pub folder: TempDir,
}

impl Postgres {
    pub fn start() -> Option<Self> {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let programs = versions
            .map(|version| version.path().join("bin"))
            .find(|bin| bin.join("initdb").exists());
        if !live_on_host() || !installed("psql") || !need(programs.is_some(), "Debian's postgresql")
        {
            return None;
        }
        // Commits must reach a disk.
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        let program = |name: &str| {
            let mut command = Command::new(programs.as_ref().unwrap().join(name));
            command
                .uid(NOBODY)
                .gid(NOBODY)
                .current_dir(&folder)
                .env("LC_ALL", "C")
                .args(["-D", "data"]);
            command
        };
        Run::of(program("initdb").args(["--no-sync", "--auth", "trust", "--username", "shop"]))
            .ok();
        let server = Server(spawn(program("postgres").args(["-h", "", "-k", &path(&folder, "")])));
        let postgres = Self { server, folder };
        let create = postgres.psql(&["-c", "create table stock as select 1 as count"]);
        wait_until(|| Run::of(Command::new(&create[0]).args(&create[1..])).status == Some(0));
        Some(postgres)
    }

    fn psql(&self, arguments: &[&str]) -> Vec<String> {
        let folder = path(&self.folder, "");
        [&["psql", "-Xq", "-h", &folder, "-U", "shop", "postgres"], arguments]
            .concat()
            .into_iter()
            .map(String::from)
            .collect()
    }

    fn explain(&self, arguments: &[&str]) -> Run {
        let words = self.psql(arguments);
        explain(
            &["-p", &self.server.pid(), "--children"],
            &words.iter().map(String::as_str).collect::<Vec<_>>(),
        )
        .ok()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.server.0), Signal::INT);
        let _ = self.server.0.wait();
    }
}

#[test]
fn a_row_lock_leads_to_the_session_that_is_idle_in_its_transaction() {
    let Some(postgres) = Postgres::start() else { return };
    let words = postgres.psql(&[]);
    let mut holder = Command::new(&words[0]);
    let mut holder = Server(
        holder.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(),
    );
    let mut orders = holder.0.stdin.take().unwrap();
    orders.write_all(b"begin; update stock set count = 2;\n\\echo held\n").unwrap();
    BufReader::new(holder.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let count_waiters = postgres.psql(&["-Atc", "select count(*) from pg_locks where not granted"]);
    let run = std::thread::scope(|scope| {
        scope.spawn(move || {
            wait_until(|| {
                Run::of(Command::new(&count_waiters[0]).args(&count_waiters[1..])).stdout == "1\n"
            });
            // The waiter's first slice ends after a second, when it looks for a deadlock.
            std::thread::sleep(Duration::from_millis(1200));
            orders.write_all(b"commit;\n").unwrap();
        });
        postgres.explain(&["-c", "update stock set count = 3"])
    });
    let cause = leads_with(&run, &["idle in transaction", "for psql", "(inferred)"]);
    assert!(share(&cause) >= 85 && cause.contains("XactLockTableWait"), "{cause}");
}

#[test]
fn commits_wait_for_the_disk_on_the_log() {
    let Some(postgres) = Postgres::start() else { return };
    let commits = "do $$ begin for n in 1..3000 loop update stock set count = n where count < 0;
        perform txid_current(), pg_logical_emit_message(true, '', ''); commit; end loop; end $$";
    let run = postgres.explain(&["-o", "/dev/null", "-c", commits]);
    // On a fast disk, starting a flush takes as long as waiting for it.
    assert!(leads_with(&run, &["postgres: shop"]).contains("XLogFlush"));
    let is_the_log =
        |line: &str| line.contains("waited for the disk in XLogFlush") && line.contains("pg_wal/");
    assert!(run.stdout.lines().any(is_the_log));
}
