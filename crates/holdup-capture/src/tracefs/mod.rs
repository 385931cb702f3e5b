//! The kernel's tracing folder, and the guard that owns every change to it.
//!
//! [`Tracefs`] only reads. To change anything, take a [`Guard`]: a private instance where the job
//! allows it, the top level otherwise. Its changes are undone however holdup ends.

mod folder;
mod guard;
mod janitor;

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::CaptureError;
use folder::Folder;
pub use guard::Guard;

/// Not the one under debugfs: merely opening that mounts it.
const MOUNT_POINT: &str = "/sys/kernel/tracing";

pub struct Tracefs {
    root: Folder,
    /// Where tracefs is not mounted: a mount that is attached nowhere and goes when this does.
    _mount: Option<OwnedFd>,
}

impl Tracefs {
    pub fn open() -> Result<Self, CaptureError> {
        let mounted = Folder::at(rustix::fs::CWD, MOUNT_POINT).ok();
        if let Some(root) = mounted.filter(|folder| folder.has("current_tracer")) {
            return Ok(Self { root, _mount: None });
        }
        let refused = |why: &str| CaptureError::Refused(why.to_owned());
        let mount = detached_mount().map_err(|error| match error {
            Errno::NODEV => refused("this kernel has no tracefs; it needs CONFIG_FTRACE"),
            Errno::PERM | Errno::ACCESS => {
                refused("tracefs needs root, or CAP_SYS_ADMIN and CAP_DAC_OVERRIDE; try sudo")
            }
            error => CaptureError::of("cannot mount tracefs")(error),
        })?;
        let root = Folder::at(&mount, ".").map_err(CaptureError::of("cannot open tracefs"))?;
        Ok(Self { root, _mount: Some(mount) })
    }

    /// Whether there is such a file or folder at the top level.
    pub fn has(&self, path: &str) -> bool {
        self.root.has(path)
    }

    pub fn has_tracer(&self, name: &str) -> bool {
        let tracers = self.read("available_tracers").unwrap_or_default();
        tracers.split_whitespace().any(|tracer| tracer == name)
    }

    pub fn read(&self, path: &str) -> Result<String, CaptureError> {
        self.root.read(path).map_err(|error| folder::failure("read", path, error))
    }

    pub fn list(&self, path: &str) -> Result<Vec<String>, CaptureError> {
        self.root.list_at(path)
    }
    /// Refuses if one of these top-level settings shows that somebody is at work.
    pub fn ensure_unused(&self, settings: &[&str]) -> Result<(), CaptureError> {
        guard::ensure_unused(&self.root, settings)
    }

    /// A buffer and settings of our own, with the kernel's default layout and `tracing_on` at 1.
    pub fn instance(&self) -> Result<Guard, CaptureError> {
        Guard::instance(&self.root)
    }

    /// The shared top level, for one holdup at a time. Refuses if any of the settings in `unused`
    /// (such as `current_tracer`, `set_event`, `set_ftrace_filter`) shows that somebody is at work.
    pub fn top_level(&self, unused: &[&str]) -> Result<Guard, CaptureError> {
        Guard::top_level(&self.root, unused)
    }
}

fn detached_mount() -> Result<OwnedFd, Errno> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
}
