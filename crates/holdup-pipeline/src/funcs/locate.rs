//! The PATH of a pattern, to the file that the target runs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use holdup_capture::Target;
use holdup_capture::funcs::live_thread;
use holdup_symbols::Mapping;

use crate::live::Tracee;

const LIBRARY_FOLDERS: [&str; 8] = [
    "/usr/local/lib",
    "/usr/lib/x86_64-linux-gnu",
    "/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/lib64",
    "/usr/lib",
];

/// Whether `libc.so.6` is what `c`, `libc`, `libc.so` or `libc.so.6` asks for.
fn is_called(path: &Path, name: &str) -> bool {
    let file = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    let file = file.strip_suffix(" (deleted)").unwrap_or(file);
    let is_library = |file: &str| {
        let rest = file.strip_prefix(name).unwrap_or_default();
        rest.starts_with(".so") || (name.contains(".so") && rest.starts_with('.'))
    };
    file == name || is_library(file) || file.strip_prefix("lib").is_some_and(is_library)
}

/// The ids under which /proc shows the files of the processes or threads that were named.
pub fn running_ids(tracee: &Tracee) -> Vec<u32> {
    match tracee {
        Tracee::Running(Target::Processes(pids)) => {
            pids.iter().map(|&pid| live_thread(pid).map_or(pid.0, |tid| tid.0)).collect()
        }
        Tracee::Running(Target::Threads(tids)) => tids.iter().map(|id| id.0).collect(),
        Tracee::Running(_) | Tracee::Command(_) => Vec::new(),
    }
}

/// A running target's own files come first: it may be in a container, or they may have been replaced.
pub fn locate(name: &str, tracee: &Tracee) -> Result<PathBuf> {
    let ids = running_ids(tracee);
    let command = match tracee {
        Tracee::Command(words) => which::which(&words[0]).ok(),
        Tracee::Running(_) => None,
    };
    if name.is_empty() {
        let running = ids.first().map(|id| PathBuf::from(format!("/proc/{id}/exe")));
        return command.or(running).context("a pattern without a path needs -p, -t or a command");
    }
    let found = ids.iter().find_map(|&id| in_process(name, id)).or_else(|| {
        let given = Some(PathBuf::from(name)).filter(|path| path.is_file());
        if name.contains('/') {
            return given;
        }
        let command = command.filter(|command| is_called(command, name));
        command.or(given).or_else(|| which::which(name).ok()).or_else(|| library(name))
    });
    let found = found.with_context(|| format!("there is no program or library {name}"))?;
    Ok(std::path::absolute(found)?)
}

fn in_process(name: &str, id: u32) -> Option<PathBuf> {
    let real = fs::canonicalize(name).or_else(|_| std::path::absolute(name)).ok()?;
    let deleted = PathBuf::from(format!("{} (deleted)", real.display()));
    let wanted = |mapping: &Mapping| match name.contains('/') {
        true => mapping.path == real || mapping.path == deleted,
        false => is_called(&mapping.path, name),
    };
    let mappings = Mapping::parse_all(&fs::read(format!("/proc/{id}/maps")).ok()?);
    let mapped = mappings.into_iter().find(wanted);
    let link = mapped.map(|m| format!("/proc/{id}/map_files/{:x}-{:x}", m.start, m.end));
    let inside = name.starts_with('/').then(|| format!("/proc/{id}/root{name}"));
    link.into_iter().chain(inside).map(PathBuf::from).find(|path| path.is_file())
}

pub fn library_folders() -> Vec<PathBuf> {
    let own = env::var_os("LD_LIBRARY_PATH");
    own.iter().flat_map(env::split_paths).chain(LIBRARY_FOLDERS.map(PathBuf::from)).collect()
}

fn library(name: &str) -> Option<PathBuf> {
    library_folders().into_iter().find_map(|folder| {
        let files = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
        // The longest name has the highest version, and is not a linker script as `libc.so` is.
        files.filter(|path| is_called(path, name) && path.is_file()).max()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_has_several_names() {
        let asks = |name, file: &str| is_called(file.as_ref(), name);
        for name in ["c", "libc", "libc.so", "libc.so.6"] {
            assert!(asks(name, "/lib/libc.so.6"), "{name}");
        }
        assert!(!asks("libc", "/lib/libcrypt.so.1") && !asks("libc", "/lib/libc.a"));
    }
}
