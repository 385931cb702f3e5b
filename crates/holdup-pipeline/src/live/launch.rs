//! A command that waits between fork and exec until the hooks are in place.

use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};
use holdup_model::Pid;
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::{self, ForkResult, Gid, Uid, User};
use rustix::process::{WaitOptions, waitpid};

use super::tracee::task_flags;

/// `PF_FORKNOEXEC`: the task was forked and has not called exec.
const FORKED_WITHOUT_EXEC: u64 = 0x40;

/// The user who called sudo.
#[derive(Clone, Copy)]
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
}

impl Caller {
    pub fn behind_sudo() -> Option<Self> {
        let id = |name| std::env::var(name).ok()?.parse().ok();
        let caller = Self { uid: id("SUDO_UID")?, gid: id("SUDO_GID")? };
        (unistd::geteuid().is_root() && caller.uid != 0).then_some(caller)
    }

    fn become_in_child(self, command: &mut Command) -> io::Result<()> {
        if cfg!(target_feature = "crt-static") {
            look_up_users_in_files_only();
        }
        let gid = Gid::from_raw(self.gid);
        // A system without /etc/passwd gives an error, and not just no user.
        if let Ok(Some(user)) = User::from_uid(Uid::from_raw(self.uid)) {
            unistd::initgroups(&CString::new(user.name.as_str())?, gid)?;
            command.env("HOME", user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
        } else {
            unistd::setgroups(&[gid])?;
        }
        unistd::setgid(gid)?;
        Ok(unistd::setuid(Uid::from_raw(self.uid))?)
    }
}

/// A static glibc would load this machine's name service modules, and crash on another version's.
fn look_up_users_in_files_only() {
    #[cfg(target_env = "gnu")]
    for database in [c"passwd", c"group", c"initgroups"] {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                services: *const libc::c_char,
            ) -> libc::c_int;
        }
        // SAFETY: both are C strings, as <nss.h> asks, and no other thread is looking anything up.
        unsafe { __nss_configure_lookup(database.as_ptr(), c"files".as_ptr()) };
    }
}

/// Dropping it leaves a command that has started running. One that has not exits.
pub(super) struct Child {
    pid: unistd::Pid,
    name: OsString,
    /// A byte lets the child go on. Closed without one, it exits.
    go: Option<PipeWriter>,
    /// Closed by a successful exec. Otherwise it carries the reason.
    failure: PipeReader,
    has_started: bool,
    status: Option<u8>,
}

impl Child {
    /// Call it before any thread is started.
    pub fn fork(words: &[OsString]) -> Result<Self> {
        let name = words.first().context("the command is empty")?.clone();
        if which::which(&name).is_err() {
            let exists = name.as_encoded_bytes().contains(&b'/') && Path::new(&name).exists();
            bail!(
                "cannot run {}: {}",
                name.display(),
                if exists { "it is not a program" } else { "command not found" }
            );
        }
        let (mut wait, go) = io::pipe()?;
        let (failure, mut report) = io::pipe()?;
        // With SIGCHLD ignored, the kernel would throw the command's status away.
        // SAFETY: the default action runs no code of ours.
        let inherited = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // SAFETY: the process has one thread, so the child may allocate and take locks.
        match unsafe { unistd::fork() }.context("fork")? {
            ForkResult::Parent { child } => Ok(Self {
                pid: child,
                name,
                go: Some(go),
                failure,
                has_started: false,
                status: None,
            }),
            ForkResult::Child => {
                drop(go);
                // SAFETY: holdup has no handler for it, so this is the default action or none.
                let _ = unsafe { signal(Signal::SIGCHLD, inherited) };
                let mut command = Command::new(&name);
                command.args(&words[1..]);
                let ready = Caller::behind_sudo()
                    .map_or(Ok(()), |caller| caller.become_in_child(&mut command));
                if wait.read_exact(&mut [0]).is_ok() {
                    let error = ready.err().unwrap_or_else(|| command.exec());
                    let _ = write!(report, "{error}");
                }
                // SAFETY: ends the child without running the parent's destructors.
                unsafe { libc::_exit(127) }
            }
        }
    }

    pub fn pid(&self) -> Pid {
        Pid(self.pid.as_raw().unsigned_abs())
    }

    /// Returns once the exec has happened, or the child has died.
    pub fn release(&mut self) -> Result<()> {
        // The cause is left out, since a closed pipe would pass for an output's and end holdup quietly.
        if self.go.take().is_some_and(|mut go| go.write_all(&[1]).is_err()) {
            return Err(self.killed_early());
        }
        let reason = io::read_to_string(&mut self.failure)?;
        ensure!(reason.is_empty(), "cannot run {}: {reason}", self.name.display());
        self.has_started = true;
        Ok(())
    }

    pub fn has_started(&self) -> bool {
        self.has_started
    }

    /// Death closes the pipe just as exec does, so only the dead child can tell which it was.
    /// Call it before the status is taken.
    pub fn check_that_it_started(&mut self) -> Result<()> {
        if task_flags(self.pid().0).is_some_and(|flags| flags & FORKED_WITHOUT_EXEC != 0) {
            self.has_started = false;
            return Err(self.killed_early());
        }
        Ok(())
    }

    fn killed_early(&self) -> anyhow::Error {
        anyhow!("{} was killed before it started", self.name.display())
    }

    /// The status as a shell gives it, if the command has ended.
    pub fn status(&mut self) -> Option<u8> {
        self.reap(WaitOptions::NOHANG)
    }

    pub fn wait(&mut self) -> Option<u8> {
        self.reap(WaitOptions::empty())
    }

    /// What `status` or `wait` has found.
    pub fn known_status(&self) -> Option<u8> {
        self.status
    }

    fn reap(&mut self, options: WaitOptions) -> Option<u8> {
        if self.status.is_none() {
            let pid = rustix::process::Pid::from_raw(self.pid.as_raw())?;
            let (_, ending) = rustix::io::retry_on_intr(|| waitpid(Some(pid), options)).ok()??;
            let signal = ending.terminating_signal().map(|signal| 128 + signal);
            self.status = ending.exit_status().or(signal).map(|status| status as u8);
        }
        self.status
    }

    pub fn terminate(&mut self) {
        if self.status().is_none() {
            let _ = kill(self.pid, Signal::SIGTERM);
        }
    }
}
