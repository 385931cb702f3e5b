//! `/tmp/perf-PID.map`: the names that a JIT compiler gives its code.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

use holdup_model::{Name, Pid};

use crate::root::Root;

/// Only this much of a map is read.
pub(crate) const MAX_SIZE: u64 = 128 << 20;

/// Where a process's map is or will be. The process may write it only as it exits.
pub(crate) struct MapFile {
    root: Option<Root>,
    /// The process's id in its own PID namespace.
    inner_pid: Pid,
    owner: Option<u32>,
    /// Opened early, because a container's /tmp goes with the container.
    file: Option<File>,
}

impl MapFile {
    pub fn of(pid: Pid, live: bool) -> Self {
        let status =
            fs::read(format!("/proc/{pid}/status")).ok().filter(|_| live).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let last = |key| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(key)?.rsplit('\t').next()?.parse().ok())
        };
        let inner_pid = last("NSpid:").map_or(pid, Pid);
        // An exited process has no root. Ours will do, unless it was in a container.
        let root = live
            .then(|| Root::of(pid).ok())
            .flatten()
            .or_else(|| Root::own().ok().filter(|_| inner_pid == pid));
        let mut map = Self { root, inner_pid, owner: last("Uid:"), file: None };
        map.file = map.open();
        map
    }

    /// Anybody can write to /tmp, so the file must be the process's own or root's.
    fn open(&self) -> Option<File> {
        let file = self
            .root
            .as_ref()?
            .open_unless_link(format!("/tmp/perf-{}.map", self.inner_pid).as_ref())
            .ok()?;
        let owner = file.metadata().ok()?.uid();
        (owner == 0 || self.owner.is_none_or(|expected| expected == owner)).then_some(file)
    }
}

#[derive(Default)]
pub(crate) struct PerfMap {
    /// Size and name, by start. They do not overlap: a line ends the code that lay there before.
    entries: BTreeMap<u64, (u64, Name)>,
    /// The file as it was when last read.
    stamp: Option<Stamp>,
    consumed: u64,
    /// The last line read. If it is no longer in its place, the file has been written anew.
    last_line: Vec<u8>,
    pub too_large: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

/// How a map differs from when it was last read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MapChange {
    None,
    Grown,
    /// What it said before may have been about another process.
    Rewritten,
}

impl PerfMap {
    /// Reads the lines added since the last call.
    pub fn refresh(&mut self, from: &MapFile) -> MapChange {
        let reopened = from.open();
        reopened.as_ref().or(from.file.as_ref()).map_or(MapChange::None, |file| self.read(file))
    }

    fn read(&mut self, file: &File) -> MapChange {
        let Ok(now) = file.metadata() else { return MapChange::None };
        let (size, modified) = (now.len(), (now.mtime(), now.mtime_nsec()));
        let stamp = Stamp { inode: now.ino(), size, modified };
        // A new map may well end in the same line as the old one.
        let is_replaced = self
            .stamp
            .is_some_and(|old| old != stamp && (old.inode != stamp.inode || old.size >= size));
        let mut found = vec![0; self.last_line.len()];
        let place = self.consumed - found.len() as u64;
        let is_rewritten = is_replaced
            || file.read_exact_at(&mut found, place).is_err()
            || found != self.last_line;
        if is_rewritten {
            *self = Self::default();
        }
        let before = self.consumed;
        self.stamp = Some(stamp);
        self.too_large = size > MAX_SIZE;
        let mut text = vec![0; size.min(MAX_SIZE).saturating_sub(self.consumed) as usize];
        if !text.is_empty() && file.read_exact_at(&mut text, self.consumed).is_ok() {
            self.add(&text);
        }
        match (is_rewritten, self.consumed > before) {
            (true, _) => MapChange::Rewritten,
            (false, true) => MapChange::Grown,
            (false, false) => MapChange::None,
        }
    }

    fn add(&mut self, text: &[u8]) {
        let lines =
            text.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
        let Some(last) = lines.clone().next_back() else { return };
        self.last_line = last.to_vec();
        for line in lines {
            self.consumed += line.len() as u64;
            if let Some((start, size @ 1.., name)) = entry(line) {
                self.insert(start, size, name);
            }
        }
    }

    fn insert(&mut self, start: u64, size: u64, name: Name) {
        while let Some((&old, (old_size, _))) =
            self.entries.range(..start.saturating_add(size)).next_back()
            && old.saturating_add(*old_size) > start
        {
            self.entries.remove(&old);
        }
        self.entries.insert(start, (size, name));
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn lookup(&self, address: u64) -> Option<(Name, u64)> {
        let (start, (size, name)) = self.entries.range(..=address).next_back()?;
        (address - start < *size).then(|| (name.clone(), address - start))
    }
}

fn entry(line: &[u8]) -> Option<(u64, u64, Name)> {
    let mut fields = line.trim_ascii().splitn(3, |&byte| byte == b' ');
    let mut hex = || {
        u64::from_str_radix(str::from_utf8(fields.next()?).ok()?.trim_start_matches("0x"), 16).ok()
    };
    let (start, size) = (hex()?, hex()?);
    Some((start, size, crate::symtab::demangle(fields.next()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_whole_line_names_an_address() {
        let mut map = PerfMap::default();
        map.add(b"1000 20 old\nrubbish\n0x1000 0x10 LazyCompile:*f a.js:1\r\n2000 10 half writ");
        assert_eq!(map.lookup(0x1004), Some(("LazyCompile:*f a.js:1".into(), 4)));
        assert_eq!((map.lookup(0x1010), map.lookup(0x2000), map.lookup(0xfff)), (None, None, None));
    }

    #[test]
    fn new_code_ends_the_names_of_all_that_it_covers() {
        let mut map = PerfMap::default();
        map.add(b"1000 10 before\n1010 10 old\n1020 10 older\n1018 40 new\n");
        let name = |address| map.lookup(address).map(|found| found.0.to_string());
        assert_eq!(
            [0x1000, 0x1010, 0x1024].map(name),
            [Some("before".into()), None, Some("new".into())]
        );
    }

    #[test]
    fn a_new_map_that_ends_as_the_old_one_did_is_read_again() {
        let mut map = PerfMap::default();
        let files = ["10 1 stale\n20 1 x\n", "10 1 fresh\n20 1 x\n"].map(|text| {
            let file = tempfile::tempfile().unwrap();
            file.write_all_at(text.as_bytes(), 0).map(|()| file).unwrap()
        });
        assert_eq!(
            files.each_ref().map(|file| map.read(file)),
            [MapChange::Grown, MapChange::Rewritten]
        );
        assert_eq!(map.lookup(0x10), Some(("fresh".into(), 0)));
    }

    #[test]
    fn a_map_that_is_written_anew_is_read_from_its_start() {
        let (mut map, file) = (PerfMap::default(), tempfile::tempfile().unwrap());
        let mut write = |text: &str| {
            file.write_all_at(text.as_bytes(), 0).unwrap();
            (map.read(&file), map.lookup(0x10).map(|found| found.0))
        };
        assert_eq!(write("10 1 stale\n"), (MapChange::Grown, Some("stale".into())));
        assert_eq!(write("10 1 stale\n20"), (MapChange::None, Some("stale".into())));
        assert_eq!(write("10 1 fresh\n20 1 x\n"), (MapChange::Rewritten, Some("fresh".into())));
    }
}
