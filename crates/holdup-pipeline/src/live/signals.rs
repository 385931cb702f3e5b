//! The signals with which a user stops a run.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::{flag, low_level};

pub(super) struct Signals {
    caught: Vec<i32>,
    has_come: Arc<AtomicBool>,
    /// It is readable once a signal has come.
    pipe: PipeReader,
}

impl Signals {
    /// Call it after the command is forked, which so keeps the dispositions that holdup was given.
    pub fn catch() -> io::Result<Self> {
        // An ignored SIGHUP is nohup's doing. An ignored SIGINT only marks a script's background
        // job, which the script still stops with `kill -INT`.
        let mut caught = vec![SIGINT, SIGTERM];
        caught.extend((!is_ignored(SIGHUP)).then_some(SIGHUP));
        let has_come = Arc::new(AtomicBool::new(false));
        let (pipe, wake) = io::pipe()?;
        for &signal in &caught {
            flag::register(signal, Arc::clone(&has_come))?;
            low_level::pipe::register(signal, wake.try_clone()?)?;
        }
        // A file that outgrows `ulimit -f` must be an error like a full disk, and not holdup's death.
        flag::register(SIGXFSZ, Arc::default())?;
        Ok(Self { caught, has_come, pipe })
    }

    pub fn has_come(&self) -> bool {
        self.has_come.load(Ordering::Relaxed)
    }

    /// Writing a report can block, so once the run is over a second signal has its usual effect.
    pub fn let_second_one_kill(&self) {
        let had_one = Arc::new(AtomicBool::new(self.has_come()));
        for &signal in &self.caught {
            let _ = flag::register_conditional_default(signal, Arc::clone(&had_one));
            let _ = flag::register(signal, Arc::clone(&had_one));
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid action, and without a new action the call only reads the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
