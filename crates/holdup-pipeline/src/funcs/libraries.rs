//! The files in which the dynamic linker may find what a program imports.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use holdup_capture::Target;
use holdup_model::Name;
use holdup_symbols::{Dynamic, Mapping};

use super::locate::{library_folders, running_ids};
use crate::live::Tracee;

/// A file's device and inode.
pub type FileId = (u64, u64);

pub fn file_id(path: &Path) -> std::io::Result<FileId> {
    path.metadata().map(|stat| (stat.dev(), stat.ino()))
}

pub struct Library {
    pub id: FileId,
    pub name: Name,
    pub path: PathBuf,
    pub dynamic: Dynamic,
}

#[derive(Default)]
struct Found(Vec<Library>);

impl Found {
    /// Returns whether the file is a library.
    fn add(&mut self, path: PathBuf, shown: &Path) -> bool {
        let Ok(id) = file_id(&path) else { return false };
        if self.0.iter().any(|known| known.id == id) {
            return true;
        }
        let name = Name::from(shown.display().to_string());
        Dynamic::open(&path)
            .map(|dynamic| self.0.push(Library { id, name, path, dynamic }))
            .is_some()
    }

    fn add_mapped(&mut self, id: u32) {
        let maps = fs::read(format!("/proc/{id}/maps")).unwrap_or_default();
        for Mapping { start, end, path, .. } in Mapping::parse_all(&maps) {
            let link = format!("/proc/{id}/map_files/{start:x}-{end:x}");
            let inside = format!("/proc/{id}/root{}", path.display());
            let _ = path.is_absolute()
                && (self.add(link.into(), &path) || self.add(inside.into(), &path));
        }
    }

    fn add_named(&mut self, name: &OsStr, own_folders: &[PathBuf]) {
        let folders = own_folders.iter().cloned().chain(library_folders());
        let _ = folders.map(|folder| folder.join(name)).any(|path| self.add(path.clone(), &path));
    }

    /// Goes on to the libraries of those that it adds.
    fn add_needed(&mut self) {
        let mut next = 0;
        while let Some(Library { path, dynamic, .. }) = self.0.get(next) {
            let real = fs::canonicalize(path).unwrap_or_default();
            let origin = real.parent().unwrap_or(&real).to_string_lossy();
            let expand = |list: &OsStr| {
                list.to_string_lossy().replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin)
            };
            let lists: Vec<_> = dynamic.search_paths().map(expand).collect();
            let folders: Vec<_> = lists.iter().flat_map(env::split_paths).collect();
            let needed: Vec<_> = dynamic.needed().map(OsStr::to_owned).collect();
            needed.iter().for_each(|name| self.add_named(name, &folders));
            next += 1;
        }
    }
}

/// With `-a` and `--cgroup` there are none but the profiled files, since a probe in a library that
/// nobody named would slow every process that uses it.
pub fn libraries(profiled: &[PathBuf], tracee: &Tracee) -> Vec<Library> {
    let mut found = Found::default();
    profiled.iter().for_each(|path| _ = found.add(path.clone(), path));
    match tracee {
        Tracee::Running(Target::All | Target::Cgroup(_)) => {}
        Tracee::Running(_) => running_ids(tracee).into_iter().for_each(|id| found.add_mapped(id)),
        Tracee::Command(words) => {
            which::which(&words[0]).into_iter().for_each(|path| _ = found.add(path.clone(), &path));
            let preloaded = env::var("LD_PRELOAD").unwrap_or_default();
            for name in preloaded.split([' ', ':']).filter(|name| !name.is_empty()) {
                found.add_named(name.as_ref(), &[PathBuf::new()]);
            }
            found.add_needed();
        }
    }
    found.0
}
