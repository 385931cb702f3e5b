//! The right to change tracefs: a private instance, or the top level with its settings saved.

use std::fs::File;
use std::io;

use rustix::fs::{Mode, OFlags, mkdirat};

use super::folder::{Folder, failure};
use super::janitor::{Janitor, Undo};
use crate::CaptureError;

const INSTANCE_PREFIX: &str = "holdup-";
/// A new instance copies the top level's options, which its user may have changed.
const DEFAULT_OPTIONS: &str = "noraw nohex nobin nofields noverbose nosym-offset nosym-addr \
    nolatency-format nostacktrace nouserstacktrace nodisplay-graph context-info print-parent \
    irq-info overwrite";

/// Close the files that it opened before dropping it: an instance cannot go while they are open.
pub struct Guard {
    folder: Folder,
    is_top_level: bool,
    janitor: Janitor,
}

impl Guard {
    pub(super) fn instance(root: &Folder) -> Result<Self, CaptureError> {
        let make = || -> io::Result<_> {
            let mut janitor = Janitor::start(Folder::at(&root.0, ".")?)?;
            let instances = Folder::at(&root.0, "instances")?;
            // Held until ours is locked, so that no other holdup takes it for abandoned.
            instances.lock()?;
            remove_abandoned(root, &instances)?;
            // The time keeps apart holdups with the same pid in different namespaces.
            let name = format!("{INSTANCE_PREFIX}{}-{:x}", std::process::id(), crate::now().0);
            janitor.remember(Undo::RemoveInstance { path: format!("instances/{name}") })?;
            mkdirat(&instances.0, &name, Mode::RWXU)?;
            let folder = Folder::at(&instances.0, &name)?;
            folder.lock()?;
            Ok(Self { folder, is_top_level: false, janitor })
        };
        let guard = make().map_err(|error| failure("add to", "instances", error))?;
        for option in DEFAULT_OPTIONS.split_whitespace() {
            // Not every kernel has every option.
            let _ = guard.folder.write("trace_options", option);
        }
        Ok(guard)
    }

    pub(super) fn top_level(root: &Folder, unused: &[&str]) -> Result<Self, CaptureError> {
        let open = || Folder::at(&root.0, ".").map_err(CaptureError::of("cannot open tracefs"));
        let locked = open()?;
        if !locked.try_lock() {
            let why = "the top level of tracefs is in use by another holdup; let it finish first";
            return Err(CaptureError::Refused(why.into()));
        }
        ensure_unused(root, unused)?;
        let janitor = Janitor::start(locked).map_err(CaptureError::of("fork"))?;
        Ok(Self { folder: open()?, is_top_level: true, janitor })
    }

    /// As `echo VALUE > PATH`. For a list, give the words with spaces or newlines between them.
    /// At the top level the file must read back what it holds, and is restored in reverse order.
    pub fn set(&mut self, path: &str, value: &str) -> Result<(), CaptureError> {
        if self.is_top_level && !self.janitor.restores(path) {
            let undo = Undo::Write { path: path.into(), value: setting(&self.read(path)?) };
            self.janitor.remember(undo).map_err(CaptureError::of("the tracefs guard has gone"))?;
        }
        self.folder.write(path, value).map_err(|error| failure("write", path, error))
    }

    /// Adds a word to a list that `set` has filled. Setting it again would empty it for a moment.
    pub fn extend(&mut self, path: &str, word: &str) -> Result<(), CaptureError> {
        self.folder.append(path, word).map_err(|error| failure("write", path, error))
    }

    pub fn has(&self, path: &str) -> bool {
        self.folder.has(path)
    }

    pub fn read(&self, path: &str) -> Result<String, CaptureError> {
        self.folder.read(path).map_err(|error| failure("read", path, error))
    }

    pub fn bytes(&self, path: &str) -> Result<Vec<u8>, CaptureError> {
        self.folder.bytes(path).map_err(|error| failure("read", path, error))
    }

    /// For reading without blocking, as `per_cpu/cpu0/trace_pipe_raw` is.
    pub fn open(&self, path: &str) -> Result<File, CaptureError> {
        let file = self.folder.open(path, OFlags::RDONLY | OFlags::NONBLOCK);
        file.map_err(|error| failure("open", path, error))
    }

    /// The names in a folder, such as `trace_stat` or `per_cpu`.
    pub fn list(&self, path: &str) -> Result<Vec<String>, CaptureError> {
        self.folder.list_at(path)
    }
}

pub(super) fn ensure_unused(root: &Folder, settings: &[&str]) -> Result<(), CaptureError> {
    for path in settings.iter().filter(|path| root.has(path)) {
        let value = setting(&root.read(path).map_err(|error| failure("read", path, error))?);
        if let Some(first) = value.lines().next().filter(|&v| v != "0" && v != "nop") {
            return Err(CaptureError::Refused(format!(
                "tracing is already in use: tracefs {path} holds {first}; \
                     holdup will not disturb it, so clear that or wait for its owner"
            )));
        }
    }
    Ok(())
}

/// Instances are left only if holdup and its janitor were both killed. A live one is locked.
fn remove_abandoned(root: &Folder, instances: &Folder) -> io::Result<()> {
    for name in instances.list()?.into_iter().filter(|name| is_ours(name)) {
        if Folder::at(&instances.0, &name).is_ok_and(|folder| folder.try_lock()) {
            Undo::RemoveInstance { path: format!("instances/{name}") }.apply(root);
        }
    }
    Ok(())
}

fn is_ours(name: &str) -> bool {
    let ids = name.strip_prefix(INSTANCE_PREFIX).and_then(|ids| ids.split_once('-'));
    ids.is_some_and(|(pid, time)| {
        pid.parse::<u32>().is_ok() && u64::from_str_radix(time, 16).is_ok()
    })
}

/// What to write to a file so that it reads as `shown` again.
fn setting(shown: &str) -> String {
    let between = |open, close| Some(shown.split_once(open)?.1.split_once(close)?.0);
    let is_one_of_several = shown.lines().count() == 1 && shown.split_whitespace().count() > 2;
    // `7 (expanded: 1408)` is a buffer that has not been used yet, `[local] global` a choice.
    let choice = between("(expanded: ", ")").or(between("[", "]").filter(|_| is_one_of_several));
    let lines = choice.unwrap_or(shown).lines().filter(|l| !l.starts_with('#') && *l != "no pid");
    // A module's function is shown as `name [module]`.
    lines.map(|line| line.split(" [").next().unwrap_or(line)).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_file_shows_becomes_what_it_takes() {
        for (shown, taken) in [
            ("nop\n", "nop"),
            ("#### all functions enabled ####\n", ""),
            ("no pid\n", ""),
            ("7 (expanded: 1408)\n", "1408"),
            ("local global [mono] boot\n", "mono"),
            ("plant_spin [holdup_plant]\n", "plant_spin"),
            ("vfs_read\nplant_spin [holdup_plant]\n", "vfs_read\nplant_spin"),
        ] {
            assert_eq!(setting(shown), taken);
        }
    }

    #[test]
    fn only_our_own_instances_can_be_abandoned() {
        assert!(is_ours("holdup-12-3fa9"));
        assert!(!["holdup-test", "holdup-my-own", "rtla"].into_iter().any(is_ours));
    }
}
