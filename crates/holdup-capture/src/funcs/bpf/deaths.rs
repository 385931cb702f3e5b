//! The traced processes that died during a run.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use holdup_model::{FuncsNote, Loss, Name, Pid};
use nix::sys::signal::Signal;

use super::wire;
use crate::Target;

/// So many are named.
const LISTED: usize = 5;
const CRASHES: [i32; 7] = [
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGSEGV,
    libc::SIGSYS,
];

#[derive(Default)]
pub(super) struct Deaths {
    listed: BTreeMap<Pid, (Name, ExitStatus)>,
    more: u64,
}

fn signal_name(number: i32) -> String {
    Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string())
}

impl Deaths {
    /// Other processes end by signals all the time, so only their crashes are news.
    pub fn add(&mut self, death: &wire::Death, target: &Target) {
        let (pid, status) = (Pid(death.pid), ExitStatus::from_raw(death.status as i32));
        let is_news = match target {
            Target::Processes(_) | Target::Threads(_) => true,
            // Ctrl-C reaches the command too.
            Target::Launched(command) if *command == pid => status.signal() != Some(libc::SIGINT),
            _ => status.signal().is_some_and(|signal| CRASHES.contains(&signal)),
        };
        if is_news && (self.listed.len() < LISTED || self.listed.contains_key(&pid)) {
            self.listed.insert(pid, (Name::from_bytes(&death.comm), status));
        } else if is_news {
            self.more += 1;
        }
    }

    pub fn note(&self, loss: &mut Loss) {
        for (&pid, (comm, status)) in &self.listed {
            let comm = comm.clone();
            loss.note(match status.signal() {
                Some(number) => FuncsNote::Killed { pid, comm, signal: signal_name(number) },
                None => FuncsNote::Failed { pid, comm, status: status.code().unwrap_or_default() },
            });
        }
        if self.more > 0 {
            loss.note(FuncsNote::MoreDied { processes: self.more });
        }
    }
}
