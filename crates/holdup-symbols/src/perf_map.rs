//! `/tmp/perf-PID.map`: the names that a JIT compiler gives its code.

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
    /// Start, size and name, by start. Of two with one start, the later line is later.
    entries: Vec<(u64, u64, Name)>,
    consumed: u64,
    /// The last line read. If it is no longer in its place, the file has been written anew.
    last_line: Vec<u8>,
    pub too_large: bool,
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
        let mut found = vec![0; self.last_line.len()];
        let place = self.consumed - found.len() as u64;
        let is_rewritten =
            file.read_exact_at(&mut found, place).is_err() || found != self.last_line;
        if is_rewritten {
            *self = Self::default();
        }
        let before = self.consumed;
        let size = file.metadata().map_or(0, |file| file.len());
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
            self.entries.extend(entry(line));
        }
        self.entries.sort_by_key(|entry| entry.0);
    }

    pub fn lookup(&self, address: u64) -> Option<(Name, u64)> {
        let (start, size, name) =
            self.entries[..self.entries.partition_point(|entry| entry.0 <= address)].last()?;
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
