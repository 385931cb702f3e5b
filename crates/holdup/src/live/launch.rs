//! A command that waits between fork and exec until the hooks are in place.

use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail};
use holdup_model::Pid;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{self, ForkResult, Gid, Uid, User};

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

pub struct Child {
    pid: unistd::Pid,
    name: OsString,
    /// A byte lets the child go on. Closed without one, it exits.
    go: Option<PipeWriter>,
    /// Closed by a successful exec. Otherwise it carries the reason.
    failure: PipeReader,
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
        // SAFETY: the process has one thread, so the child may allocate and take locks.
        match unsafe { unistd::fork() }.context("fork")? {
            ForkResult::Parent { child } => {
                Ok(Self { pid: child, name, go: Some(go), failure, status: None })
            }
            ForkResult::Child => {
                drop(go);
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

    /// Returns once the exec has happened.
    pub fn release(&mut self) -> Result<()> {
        if let Some(mut go) = self.go.take() {
            go.write_all(&[1]).context("the command was killed before it started")?;
        }
        match io::read_to_string(&mut self.failure)? {
            reason if reason.is_empty() => Ok(()),
            reason => Err(anyhow!("cannot run {}: {reason}", self.name.display())),
        }
    }

    /// The status as a shell gives it, once the command has ended.
    pub fn status(&mut self) -> Option<u8> {
        if self.status.is_none() {
            self.status = match waitpid(self.pid, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(_, code)) => Some(code as u8),
                Ok(WaitStatus::Signaled(_, signal, _)) => Some(128 + signal as u8),
                _ => None,
            };
        }
        self.status
    }
}

/// As with perf, a command does not outlive its trace.
impl Drop for Child {
    fn drop(&mut self) {
        if self.status().is_none() {
            let _ = nix::sys::signal::kill(self.pid, nix::sys::signal::SIGTERM);
        }
    }
}
