//! Hooks on the functions of programs and libraries.
//!
//! A uprobe traps in every process that it is placed for, traced or not, and a return probe can end
//! one that throws an exception. So a file that other processes are using is probed only for the
//! target's own, and for each of its children as soon as that appears.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use holdup_model::{FuncsNote, Loss, Name, Nanos, Pid};
use holdup_symbols::{Identity, Mapping};

use super::links::Links;
use super::uprobes::Uprobes;
use super::x86_64;
use crate::bpf::Object;
use crate::funcs::{UserFile, cost};
use crate::{CaptureError, Target};

/// A file, with the offset and id of each function.
struct Probed {
    name: Name,
    file: File,
    points: Vec<(u64, u32)>,
}

pub(super) struct UserHooks {
    uprobes: Uprobes,
    links: Links,
    /// Taken out when the child has gone.
    of_children: Vec<(Pid, Links)>,
    /// The files that a launched command's children need probes in.
    shared: Vec<Probed>,
    children: u64,
}

fn mappings(process: &str) -> Vec<Mapping> {
    Mapping::parse_all(&fs::read(format!("/proc/{process}/maps")).unwrap_or_default())
}

/// Whether any process but `launched` has the file mapped. A stray match only costs exactness.
fn is_in_use(file: &File, launched: Pid) -> bool {
    let wanted = file.metadata().map_or(0, |stat| stat.ino());
    let is_it =
        |m: &Mapping| matches!(m.identity, Identity::Inode { inode, .. } if inode == wanted);
    let names =
        fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.file_name());
    let others =
        names.filter_map(|name| name.to_str()?.parse().ok()).filter(|&id| Pid(id) != launched);
    others.into_iter().any(|id: u32| mappings(&id.to_string()).iter().any(is_it))
}

fn process_of(tid: u32) -> Option<Pid> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    let id = |line: &str| line.strip_prefix("Tgid:")?.trim().parse().ok();
    String::from_utf8_lossy(&status).lines().find_map(id).map(Pid)
}

impl UserHooks {
    /// The functions get their ids in order, from 0.
    pub fn attach(
        object: &mut Object,
        files: &[UserFile],
        target: &Target,
        variant: &str,
    ) -> Result<Self, CaptureError> {
        let mut hooks = Self {
            uprobes: Uprobes::load(object, variant)?,
            links: Links::default(),
            of_children: Vec::new(),
            shared: Vec::new(),
            children: 0,
        };
        let mut ids = 0..;
        for UserFile { name, file, functions } in files {
            let points = functions.iter().map(|function| function.offset).zip(&mut ids).collect();
            let file = file.try_clone().map_err(CaptureError::of("dup"))?;
            let probed = Probed { name: name.clone(), file, points };
            let mut processes: Vec<Option<Pid>> = match target {
                Target::Launched(pid) if is_in_use(&probed.file, *pid) => vec![Some(*pid)],
                Target::Processes(pids) => pids.iter().copied().map(Some).collect(),
                Target::Threads(tids) => {
                    tids.iter().filter_map(|tid| process_of(tid.0)).map(Some).collect()
                }
                _ => vec![None],
            };
            processes.sort();
            processes.dedup();
            for &process in &processes {
                let placed = hooks.uprobes.place(object, &probed.file, &probed.points, process);
                hooks.links.append(
                    placed.map_err(CaptureError::of(format!("cannot place a uprobe in {name}")))?,
                );
            }
            if matches!(target, Target::Launched(_)) && processes != [None] {
                hooks.shared.push(probed);
            }
        }
        Ok(hooks)
    }

    /// What a hit adds, timed on a function of holdup's own that gets the id `id`.
    pub fn measure(&mut self, object: &mut Object, files: &[UserFile], id: u32) -> Option<Nanos> {
        let function =
            x86_64::yardstick(files.iter().flat_map(|file| &file.functions).map(|f| f.code));
        let address = function as usize as u64;
        let code = mappings("self").into_iter().find(|m| (m.start..m.end).contains(&address))?;
        let (own, point) =
            (File::open("/proc/self/exe").ok()?, (address - code.start + code.offset, id));
        let call = || std::hint::black_box(function)();
        let before = cost::time(call);
        let placed =
            self.uprobes.place(object, &own, &[point], Some(Pid(std::process::id()))).ok()?;
        self.links.append(placed);
        Some(cost::time(call) - before)
    }

    pub fn add_child(&mut self, object: &mut Object, child: Pid) {
        if self.shared.is_empty() {
            return;
        }
        self.children += 1;
        // It fails if the child has gone already, which the note covers.
        let place = |probed: &Probed| {
            self.uprobes.place(object, &probed.file, &probed.points, Some(child)).ok()
        };
        self.of_children.extend(self.shared.iter().filter_map(place).map(|placed| (child, placed)));
        let is_gone = |(child, _): &mut (Pid, _)| process_of(child.0).is_none();
        let gone: Vec<_> = self.of_children.extract_if(.., is_gone).collect();
        if !gone.is_empty() {
            // Taking a probe out waits for every CPU, and the next child should not.
            std::thread::spawn(move || drop(gone));
        }
    }

    pub fn note(&self, loss: &mut Loss) {
        for Probed { name, .. } in self.shared.iter().filter(|_| self.children > 0) {
            loss.note(FuncsNote::ChildrenProbedLate {
                name: name.clone(),
                children: self.children,
            });
        }
    }
}
