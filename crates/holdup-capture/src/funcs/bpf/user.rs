//! Hooks on the functions of programs and libraries.
//!
//! A uprobe traps in every process that it is placed for, traced or not. So a file that other
//! processes are using is probed only for the target's own, and for each of its children as soon as
//! that appears.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use aya::maps::{HashMap, MapData};
use holdup_model::{FuncsNote, Loss, Name, Nanos, Pid, Tid};
use holdup_symbols::{Identity, Mapping};

use super::links::Links;
use super::sites::Sites;
use super::uprobes::{Anchor, Uprobes};
use crate::bpf::Object;
use crate::funcs::threads::{has_address_space, live_thread, process_of};
use crate::funcs::{Job, Site, UserFile, cost};
use crate::{CaptureError, Target, processor};

/// How many processes can have probes of their own at once.
pub(super) const MAX_PROCESSES: u32 = 4096;
/// How many threads in a row may exit while probes are being tied to them.
const MAX_ANCHOR_TRIES: u32 = 8;

/// A file, with the offset of each probe and the id of its site or function.
struct Probed {
    name: Name,
    file: File,
    points: Vec<(u64, u32)>,
}

pub(super) struct UserHooks {
    uprobes: Uprobes,
    /// The probes that are placed for all processes, and the one that measures the cost.
    links: Links,
    /// The files that are probed process by process.
    shared: Vec<Probed>,
    of_processes: BTreeMap<Pid, Links>,
    /// `bpf/call_anchors.h` has the meaning.
    anchors: HashMap<MapData, u32, u32>,
    /// Return probes have none.
    sites: Option<Sites>,
    children: u64,
    /// The processes that were without probes for a moment.
    interrupted: BTreeSet<Pid>,
}

fn mappings(pid: Pid) -> Vec<Mapping> {
    let read = |id: u32| fs::read(format!("/proc/{id}/maps")).ok().filter(|maps| !maps.is_empty());
    Mapping::parse_all(&read(pid.0).or_else(|| read(live_thread(pid)?.0)).unwrap_or_default())
}

/// Whether any process but `launched` has the file mapped. A stray match only costs exactness.
fn is_in_use(file: &File, launched: Pid) -> bool {
    let wanted = file.metadata().map_or(0, |stat| stat.ino());
    let is_it =
        |m: &Mapping| matches!(m.identity, Identity::Inode { inode, .. } if inode == wanted);
    let names =
        fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.file_name());
    let processes = names.filter_map(|name| name.to_str()?.parse().ok()).map(Pid);
    processes.filter(|&pid| pid != launched).any(|pid| mappings(pid).iter().any(is_it))
}

fn cannot_place(probed: &Probed) -> impl FnOnce(CaptureError) -> CaptureError {
    CaptureError::of(format!("cannot place a uprobe in {}", probed.name))
}

impl UserHooks {
    /// The functions get their ids in order, from 0.
    pub fn attach(object: &mut Object, job: &Job, variant: &str) -> Result<Self, CaptureError> {
        let (target, sites) = (&job.target, Sites::new(object)?);
        let mut hooks = Self {
            uprobes: Uprobes::load(object, variant, job.return_probes)?,
            sites: (!job.return_probes).then_some(sites),
            links: Links::default(),
            shared: Vec::new(),
            of_processes: BTreeMap::new(),
            anchors: object.take("anchors")?,
            children: 0,
            interrupted: BTreeSet::new(),
        };
        let mut first_id = 0;
        for user in &job.user {
            let points = match &mut hooks.sites {
                Some(sites) => sites.add_file(user, first_id)?,
                None => user.functions.iter().map(|f| f.offset).zip(first_id..).collect(),
            };
            first_id += user.functions.len() as u32;
            let file = user.file.try_clone().map_err(CaptureError::of("dup"))?;
            let probed = Probed { name: user.name.clone(), file, points };
            let is_for_all = match target {
                Target::All | Target::Cgroup(_) => true,
                Target::Launched(pid) => !is_in_use(&probed.file, *pid),
                Target::Processes(_) | Target::Threads(_) => false,
            };
            if is_for_all {
                let placed = hooks.uprobes.place(object, &probed.file, &probed.points, None);
                hooks.links.append(placed.map_err(cannot_place(&probed))?);
            } else {
                hooks.shared.push(probed);
            }
        }
        if !hooks.shared.is_empty() {
            object.attach("funcs_exit", "sched_process_exit")?;
            let processes: BTreeSet<Pid> = match target {
                Target::All | Target::Cgroup(_) => BTreeSet::new(),
                Target::Launched(pid) => [*pid].into(),
                Target::Processes(pids) => pids.iter().copied().collect(),
                Target::Threads(tids) => tids.iter().copied().filter_map(process_of).collect(),
            };
            processes.into_iter().try_for_each(|pid| hooks.probe_process(object, pid))?;
        }
        Ok(hooks)
    }

    /// A process that has ended needs no probes, so that is no error.
    fn probe_process(&mut self, object: &mut Object, pid: Pid) -> Result<(), CaptureError> {
        // Old probes could fire beside the new ones, so they go first.
        self.of_processes.remove(&pid);
        for _ in 0..MAX_ANCHOR_TRIES {
            let Some(tid) = live_thread(pid) else {
                let _ = self.anchors.remove(&pid.0);
                return Ok(());
            };
            let anchor = Anchor { pid, tid };
            let watched = if self.uprobes.outlive(anchor) { 0 } else { tid.0 };
            self.anchors
                .insert(pid.0, watched, 0)
                .map_err(CaptureError::of("too many processes have probes"))?;
            let mut links = Links::default();
            // The last files are the libraries that have only exits.
            let placed = self.shared.iter().rev().try_for_each(|probed| {
                let placed = self.uprobes.place(object, &probed.file, &probed.points, Some(anchor));
                placed.map(|placed| links.append(placed)).map_err(cannot_place(probed))
            });
            if has_address_space(tid) {
                self.of_processes.insert(pid, links);
                return placed;
            }
        }
        Err(CaptureError::Refused(format!(
            "the threads of process {pid} exit faster than probes can be placed"
        )))
    }

    /// For a process whose anchor has gone.
    pub fn probe_again(
        &mut self,
        object: &mut Object,
        pid: Pid,
        has_stopped: bool,
    ) -> Result<(), CaptureError> {
        self.interrupted.insert(pid);
        if has_stopped { Ok(()) } else { self.probe_process(object, pid) }
    }

    /// What the dearest kind of hit adds, timed on a function of holdup's own that gets the id `id`.
    pub fn measure(&mut self, object: &mut Object, files: &[UserFile], id: u32) -> Option<Nanos> {
        let steps_entry = files.iter().flat_map(|file| &file.functions).any(|f| !f.is_emulated);
        let steps_end =
            files.iter().flat_map(|file| file.sites.values()).any(Site::has_stepped_end);
        let function: extern "C" fn() = processor::yardstick;
        let address = function as usize as u64;
        let pid = Pid(std::process::id());
        let code = mappings(pid).into_iter().find(|m| (m.start..m.end).contains(&address))?;
        let (own, start) = (File::open("/proc/self/exe").ok()?, address - code.start + code.offset);
        let [entry, end] =
            processor::yardstick_offsets(steps_entry, steps_end).map(|at| start + at);
        let points = match &mut self.sites {
            Some(sites) => sites.add_yardstick(id, entry, end).ok()?,
            None => vec![(entry, id)],
        };
        let call = || std::hint::black_box(function)();
        let before = cost::time(call);
        let anchor = Anchor { pid, tid: Tid(pid.0) };
        let placed = self.uprobes.place(object, &own, &points, Some(anchor)).ok()?;
        self.links.append(placed);
        Some(cost::time(call) - before)
    }

    pub fn add_child(&mut self, object: &mut Object, child: Pid) {
        if self.shared.is_empty() {
            return;
        }
        self.children += 1;
        // The note on children covers one that cannot be probed.
        let _ = self.probe_process(object, child);
        let is_gone = |pid: &Pid, _: &mut Links| process_of(Tid(pid.0)).is_none();
        let gone: Vec<_> = self.of_processes.extract_if(.., is_gone).collect();
        gone.iter().for_each(|(pid, _)| drop(self.anchors.remove(&pid.0)));
        if !gone.is_empty() {
            // Taking a probe out waits for every CPU, and the next child should not.
            std::thread::spawn(move || drop(gone));
        }
    }

    pub fn note(&self, loss: &mut Loss) {
        if !self.interrupted.is_empty() {
            loss.note(FuncsNote::ProbesPlacedAgain { processes: self.interrupted.len() });
        }
        for Probed { name, .. } in self.shared.iter().filter(|_| self.children > 0) {
            loss.note(FuncsNote::ChildrenProbedLate {
                name: name.clone(),
                children: self.children,
            });
        }
    }
}
