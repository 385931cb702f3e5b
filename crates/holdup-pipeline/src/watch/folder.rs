//! The folder that `watch` fills: its files' names, its lock, and the bound on its size.
//!
//! A file is holdup's own only if its name and those of its two folders have the forms that are
//! written here. No other is counted or removed, and no link is followed.

use std::fs::{self, DirEntry, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, lchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use chrono::{DateTime, NaiveDateTime, Utc};
use holdup_model::{Name, Nanos};

use crate::live::Caller;
use crate::output::Destination;

/// It is there, and locked, while a `watch` runs. Its time is the end of the last table.
const LOCK: &str = ".holdup-watch";
const STAMP: &str = "%Y%m%dT%H%M%S%.6fZ";
/// Sizes are rounded up to this, as a disk does.
const BLOCK: u64 = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Its period ends at that time since 1970.
    Table {
        end: Nanos,
    },
    Recording {
        stalls: u64,
    },
}

pub struct Folder {
    root: PathBuf,
    host_folder: PathBuf,
    lock: File,
    keep: u64,
    /// At least what holdup's files take. Whoever ships them may have removed some.
    used: u64,
}

fn date(time: Nanos) -> DateTime<Utc> {
    DateTime::from_timestamp_nanos(time.0 as i64)
}

pub fn in_words(time: Nanos) -> String {
    date(time).format("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// As Hive escapes a partition's value, which the engines undo.
fn escaped(host: &Name) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"._-".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    host.as_str().bytes().map(escape).collect()
}

fn is_own_name(name: &str) -> bool {
    let stem = name.strip_suffix(".parquet").or_else(|| name.strip_suffix(".holdup"));
    stem.and_then(|stem| stem.split_once('-')).is_some_and(|(stamp, pid)| {
        NaiveDateTime::parse_from_str(stamp, STAMP).is_ok() && pid.parse::<u32>().is_ok()
    })
}

fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn partitions(folder: &Path, key: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let is_one = move |entry: &DirEntry| {
        entry.file_type().is_ok_and(|kind| kind.is_dir())
            && entry.file_name().as_encoded_bytes().starts_with(key.as_bytes())
    };
    entries(folder).filter(is_one).map(|entry| entry.path())
}

/// With their sizes, oldest first.
fn own_files(day: &Path) -> Vec<(PathBuf, u64)> {
    let with_size = |entry: DirEntry| {
        let found = entry.metadata().ok().filter(|found| found.is_file())?;
        is_own_name(entry.file_name().to_str()?)
            .then(|| (entry.path(), found.len().next_multiple_of(BLOCK)))
    };
    let mut files: Vec<_> = entries(day).filter_map(with_size).collect();
    files.sort();
    files
}

/// Under sudo a new folder belongs to the caller, as the files in it will.
fn make_folder(path: &Path) -> Result<()> {
    if path.is_dir() || path.as_os_str().is_empty() {
        return Ok(());
    }
    path.parent().into_iter().try_for_each(make_folder)?;
    fs::create_dir(path).with_context(|| format!("cannot make the folder {}", path.display()))?;
    if let Some(caller) = Caller::behind_sudo() {
        let _ = lchown(path, Some(caller.uid), Some(caller.gid));
    }
    Ok(())
}

impl Folder {
    /// Also returns a note if the last run here did not end in good order.
    pub fn open(root: &Path, host: &Name, keep: u64) -> Result<(Self, Option<String>)> {
        make_folder(root)?;
        let path = root.join(LOCK);
        // This refuses a path that leads through a stranger's link.
        Destination::check(&path)?;
        let left_behind = path.symlink_metadata().and_then(|old| old.modified()).ok();
        let mut options = File::options();
        options.write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let lock =
            options.open(&path).with_context(|| format!("cannot write {}", path.display()))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another holdup watch writes to {}; give each its own --dir", root.display());
        }
        let note = left_behind.map(|time| {
            let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            format!(
                "The last run was killed, so its open period is lost: nothing is known from {} until now.",
                in_words(since.into())
            )
        });
        let host_folder = root.join(format!("host={}", escaped(host)));
        let mut folder = Self { root: root.into(), host_folder, lock, keep, used: 0 };
        folder.make_room(0);
        Ok((folder, note))
    }

    pub fn can_hold(&self, bytes: usize) -> bool {
        (bytes as u64).next_multiple_of(BLOCK) <= self.keep
    }

    /// The id of the process keeps apart the files of several runs that are shipped to one place.
    pub fn path(&self, kind: Kind, time: Nanos) -> PathBuf {
        let ending = if let Kind::Table { .. } = kind { "parquet" } else { "holdup" };
        let (day, stamp) = (date(time).format("%Y-%m-%d"), date(time).format(STAMP));
        self.host_folder.join(format!("date={day}/{stamp}-{}.{ending}", std::process::id()))
    }

    /// The file appears whole or not at all.
    pub fn write(&mut self, kind: Kind, time: Nanos, bytes: &[u8]) -> Result<()> {
        let size = (bytes.len() as u64).next_multiple_of(BLOCK);
        if self.used + size > self.keep {
            self.make_room(size);
        }
        let path = self.path(kind, time);
        path.parent().into_iter().try_for_each(make_folder)?;
        let to = Destination::check(&path)?;
        let pending = if let Kind::Table { .. } = kind { to.begin()? } else { to.begin_private()? };
        let mut file = pending.file()?;
        file.write_all(bytes).and_then(|()| file.sync_data()).with_context(|| to.failure())?;
        pending.commit()?;
        self.used += size;
        if let Kind::Table { end } = kind {
            let _ = self.lock.set_modified(SystemTime::UNIX_EPOCH + Duration::from(end));
        }
        Ok(())
    }

    /// Counts the files again, a day at a time, and removes the oldest if `wanted` more bytes would not fit.
    fn make_room(&mut self, wanted: u64) {
        let hosts = partitions(&self.root, "host=");
        let mut days: Vec<_> = hosts.flat_map(|host| partitions(&host, "date=")).collect();
        days.sort_by(|one, other| one.file_name().cmp(&other.file_name()));
        self.used = days.iter().flat_map(|day| own_files(day)).map(|file| file.1).sum();
        if self.used + wanted <= self.keep {
            return;
        }
        // A tenth is freed, so that the folder need not be read for each file.
        let goal = (self.keep - self.keep / 10).saturating_sub(wanted);
        for same_date in days.chunk_by(|one, other| one.file_name() == other.file_name()) {
            let mut files: Vec<_> = same_date.iter().flat_map(|day| own_files(day)).collect();
            files.sort_by(|one, other| one.0.file_name().cmp(&other.0.file_name()));
            for (path, size) in files {
                if self.used <= goal {
                    return;
                }
                if fs::remove_file(&path).is_ok() {
                    self.used = self.used.saturating_sub(size);
                    // It fails unless that was the day's last file.
                    let _ = path.parent().map(fs::remove_dir);
                }
            }
        }
    }

    pub fn close(self) {
        let _ = fs::remove_file(self.root.join(LOCK));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HALF_A_DAY: u64 = 43_200_000;

    #[test]
    fn only_its_own_oldest_files_make_room() {
        let root = tempfile::tempdir().unwrap();
        let (mut folder, note) = Folder::open(root.path(), &"a/b".into(), 5 * BLOCK).unwrap();
        assert_eq!(note, None);
        let kind = Kind::Recording { stalls: 1 };
        let times: Vec<_> = (0..9).map(|step| Nanos::from_millis(step * HALF_A_DAY)).collect();
        let paths: Vec<_> = times.iter().map(|&time| folder.path(kind, time)).collect();
        assert!(paths[0].starts_with(root.path().join("host=a%2Fb/date=1970-01-01")));
        let day = paths[0].parent().unwrap();
        fs::create_dir_all(day).unwrap();
        let own_name = "19700101T000000.000000Z-0.parquet";
        let strangers = [day.join("1970.parquet"), root.path().join(own_name)];
        strangers.iter().for_each(|path| fs::write(path, [0; 40_000]).unwrap());
        std::os::unix::fs::symlink(&strangers[0], day.join(own_name)).unwrap();

        for (place, &time) in times.iter().enumerate() {
            folder.write(kind, time, b"x").unwrap();
            let left: Vec<_> = paths[..=place].iter().map(|path| path.exists()).collect();
            let count = left.iter().filter(|&&exists| exists).count();
            assert!(left.is_sorted() && (4.min(place + 1)..=5).contains(&count), "{left:?}");
        }
        assert!(strangers.iter().all(|path| path.exists()) && day.join(own_name).exists());
        assert!(!paths[2].parent().unwrap().exists());
    }
}
