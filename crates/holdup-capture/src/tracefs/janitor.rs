//! A process that undoes our changes to tracefs if holdup is killed.
//!
//! It hears of each change before the change is made. When the pipe closes, holdup is dead,
//! and it works through the list backwards. In an orderly end holdup does that itself.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::thread::sleep;
use std::time::Duration;

use rustix::fs::{AtFlags, unlinkat};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::folder::Folder;

const END: char = '\0';
/// An instance cannot go while one of its files is open, and a dying process closes them late.
const REMOVAL_TRIES: u32 = 250;
const REMOVAL_PAUSE: Duration = Duration::from_millis(20);

/// Paths are relative to the top level.
pub(super) enum Undo {
    Write { path: String, value: String },
    RemoveInstance { path: String },
}

impl Undo {
    fn encode(&self) -> String {
        match self {
            Self::Write { path, value } => format!("{path}\n{value}{END}"),
            Self::RemoveInstance { path } => format!("{path}{END}"),
        }
    }

    fn decode(message: &str) -> Self {
        match message.split_once('\n') {
            Some((path, value)) => Self::Write { path: path.into(), value: value.into() },
            None => Self::RemoveInstance { path: message.into() },
        }
    }

    /// Best effort: a step that fails must not keep the others from running.
    pub fn apply(&self, root: &Folder) {
        match self {
            Self::Write { path, value } => drop(root.write(path, value)),
            Self::RemoveInstance { path } => {
                // Should a reader keep the instance alive, it at least records nothing.
                let _ = root.write(&format!("{path}/tracing_on"), "0");
                for _ in 0..REMOVAL_TRIES {
                    if unlinkat(&root.0, path, AtFlags::REMOVEDIR) != Err(Errno::BUSY) {
                        break;
                    }
                    sleep(REMOVAL_PAUSE);
                }
            }
        }
    }
}

/// Undoes everything when dropped.
pub(super) struct Janitor {
    root: Folder,
    steps: Vec<Undo>,
    pipe: PipeWriter,
    pid: Option<Pid>,
}

impl Janitor {
    /// The process shares `root`, and so any lock on it.
    pub fn start(root: Folder) -> io::Result<Self> {
        let (news, pipe) = io::pipe()?;
        // SAFETY: the child makes system calls and allocates, which the C library keeps safe across
        // a fork. It takes no other lock, and never returns.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                // Its own copy would hide holdup's end where the kernel lacks close_range.
                drop(pipe);
                serve(&root, &news)
            }
            pid => Ok(Self { root, steps: Vec::new(), pipe, pid: Pid::from_raw(pid) }),
        }
    }

    pub fn restores(&self, wanted: &str) -> bool {
        self.steps.iter().any(|step| matches!(step, Undo::Write { path, .. } if path == wanted))
    }

    pub fn remember(&mut self, step: Undo) -> io::Result<()> {
        self.pipe.write_all(step.encode().as_bytes())?;
        self.steps.push(step);
        Ok(())
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        self.steps.iter().rev().for_each(|step| step.apply(&self.root));
        // Waiting frees the lock before anything else can ask for it.
        if let Some(pid) = self.pid {
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
            let _ = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
        }
    }
}

fn serve(root: &Folder, news: &PipeReader) -> ! {
    // Out of reach of what is aimed at holdup: its terminal, its process group and its name.
    let _ = rustix::process::setsid();
    let _ = rustix::thread::set_name(c"tracefs-guard");
    // SAFETY: the set is initialised before use. Descriptors 0 and 1 become the only ones open, and
    // the values that owned the others are never used or dropped again.
    let (root, news) = unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigfillset(&mut signals);
        libc::sigprocmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
        libc::dup2(root.0.as_raw_fd(), 0);
        libc::dup2(news.as_raw_fd(), 1);
        libc::syscall(libc::SYS_close_range, 2, u32::MAX, 0);
        (Folder(OwnedFd::from_raw_fd(0)), PipeReader::from_raw_fd(1))
    };
    let messages = io::read_to_string(news).unwrap_or_default();
    // A message without its end was cut short, so its change was never made.
    if let Some((whole, _)) = messages.rsplit_once(END) {
        whole.rsplit(END).for_each(|message| Undo::decode(message).apply(&root));
    }
    // SAFETY: ends the child without running the parent's destructors.
    unsafe { libc::_exit(0) }
}
