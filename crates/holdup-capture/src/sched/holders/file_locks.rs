//! Who holds a lock on a file.
//!
//! `/proc/locks` names only the process that took a lock, which may be long gone. A descriptor's own
//! `fdinfo` lists the locks that are held through it.

use std::fs;
use std::ops::RangeInclusive;

use holdup_model::{Blocker, Holders, Pid};
use holdup_symbols::proc_folder;
use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, IntoBytes};

use super::look::Files;
use super::processes;
use super::wire::{FileSight, ThreadSight};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Flock,
    /// An fcntl lock that belongs to a process.
    Process,
    /// An fcntl lock that belongs to an open file.
    OpenFile,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileLock {
    pub sort: Sort,
    pub is_exclusive: bool,
    pub bytes: RangeInclusive<u64>,
    /// Zero if it has gone. The kernel does not say for a lock that belongs to an open file.
    taker: Option<Pid>,
}

/// The `struct flock` of a call to fcntl.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Request {
    sort: i16,
    whence: i16,
    unused: u32,
    start: i64,
    length: i64,
}

impl FileLock {
    pub fn of_flock(is_exclusive: bool) -> Self {
        Self { sort: Sort::Flock, is_exclusive, bytes: 0..=u64::MAX, taker: None }
    }

    pub fn of_fcntl(request: &Request, sort: Sort, file: &FileSight) -> Option<Self> {
        let origin = match request.whence.into() {
            libc::SEEK_CUR => {
                fdinfo(file).lines().next()?.strip_prefix("pos:")?.trim().parse().ok()?
            }
            libc::SEEK_END => {
                let link = proc_folder(Pid(file.pid)).join(format!("fd/{}", file.fd));
                fs::metadata(link).ok()?.len()
            }
            _ => 0,
        };
        let start = origin.checked_add_signed(request.start)?;
        let bytes = match request.length {
            0 => start..=u64::MAX,
            length @ 1.. => start..=start.checked_add_signed(length - 1)?,
            length => start.checked_add_signed(length)?..=start.checked_sub(1)?,
        };
        Some(Self {
            sort,
            is_exclusive: i32::from(request.sort) == libc::F_WRLCK,
            bytes,
            taker: None,
        })
    }

    /// Takes a line such as `lock: 1: POSIX ADVISORY WRITE 52 08:01:1234 0 EOF`.
    fn parse(line: &str) -> Option<Self> {
        let words: Vec<_> = line.strip_prefix("lock:")?.split_whitespace().collect();
        let [_, sort, _, access, taker, _, start, end] = words[..] else { return None };
        Some(Self {
            sort: match sort {
                "FLOCK" => Sort::Flock,
                "POSIX" => Sort::Process,
                "OFDLCK" => Sort::OpenFile,
                _ => return None,
            },
            is_exclusive: access == "WRITE",
            bytes: start.parse().ok()?..=end.parse().unwrap_or(u64::MAX),
            taker: taker.parse().ok().map(Pid),
        })
    }

    fn excludes(&self, other: &Self) -> bool {
        (self.sort == Sort::Flock) == (other.sort == Sort::Flock)
            && (self.is_exclusive || other.is_exclusive)
            && self.bytes.start() <= other.bytes.end()
            && other.bytes.start() <= self.bytes.end()
    }
}

pub fn fdinfo(file: &FileSight) -> String {
    fs::read_to_string(proc_folder(Pid(file.pid)).join(format!("fdinfo/{}", file.fd)))
        .unwrap_or_default()
}

/// The locks on each inode that has been asked about, with the process and the open file that hold each.
#[derive(Default)]
pub struct FileLocks(FxHashMap<u64, Vec<(u32, u64, FileLock)>>);

impl FileLocks {
    pub fn resolve(
        &mut self,
        waiter: &ThreadSight,
        own: &FileSight,
        wanted: &FileLock,
        files: &Files,
    ) -> Blocker {
        let held_through = |file: &FileSight| {
            let locks = fdinfo(file).lines().filter_map(FileLock::parse).collect::<Vec<_>>();
            let (pid, open_file) = (file.pid, file.file);
            locks.into_iter().map(move |lock| (pid, open_file, lock))
        };
        let all = self
            .0
            .entry(own.id)
            .or_insert_with(|| files.with_id(own.id).flat_map(held_through).collect());
        let is_own = |pid, open_file, lock: &FileLock| {
            lock.sort == wanted.sort
                && if lock.sort == Sort::Process {
                    pid == waiter.pid
                } else {
                    open_file == own.file
                }
        };
        let in_the_way: Vec<_> = all
            .iter()
            .filter(|(pid, open_file, lock)| {
                lock.excludes(wanted) && !is_own(*pid, *open_file, lock)
            })
            .collect();
        let holders = processes(in_the_way.iter().map(|held| held.0));
        let has_it =
            |taker: &Pid| matches!(&holders, Holders::Processes(pids) if pids.contains(taker));
        let flocks = in_the_way.iter().filter(|held| held.2.sort == Sort::Flock);
        let inherited_from = flocks.filter_map(|held| held.2.taker).find(|taker| !has_it(taker));
        Blocker { holders, inherited_from, ..Blocker::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locks_exclude_each_other_only_within_their_family_and_bytes() {
        let lock = |rest: &str| FileLock::parse(&format!("lock:\t1: {rest}")).unwrap();
        let first = lock("POSIX  ADVISORY  WRITE 52 08:01:1234 0 9");
        assert!(first.excludes(&lock("OFDLCK ADVISORY  READ -1 08:01:1234 9 EOF")));
        assert!(!first.excludes(&lock("OFDLCK ADVISORY  WRITE -1 08:01:1234 10 EOF")));
        assert!(!first.excludes(&FileLock::of_flock(true)));
        assert!(
            !lock("FLOCK  ADVISORY  READ 7 08:01:1234 0 EOF").excludes(&FileLock::of_flock(false))
        );
        assert_eq!(FileLock::parse("lock:\t1: LEASE  ACTIVE    READ 7 08:01:1234 0 EOF"), None);
    }
}
