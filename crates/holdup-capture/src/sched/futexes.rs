//! The futexes that threads wait on, keyed as the kernel keys them: by address within a process, and
//! by file and offset where the memory is shared.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use holdup_model::{Name, ObjectKind, Pid, Tid, WaitObject};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::engine::{Resolver, maps};

/// Past this many, futexes are forgotten and described again when they are next waited on.
const REMEMBERED: usize = 1 << 14;

#[derive(Default)]
pub struct Futexes {
    processes: FxHashMap<Pid, Process>,
    /// By key, so that every process calls one by the same name.
    shared: FxHashMap<u64, Arc<WaitObject>>,
    remembered: usize,
    last_serial: u64,
}

#[derive(Default)]
struct Process {
    /// Tells it from others that have had its pid, and from itself before an exec.
    serial: u64,
    by_address: FxHashMap<u64, Arc<WaitObject>>,
    /// The threads that can be joined, by the address that their joiners wait on.
    threads: FxHashMap<u64, Arc<WaitObject>>,
    regions: Vec<Region>,
}

struct Region {
    addresses: Range<u64>,
    shared: Option<SharedFile>,
}

struct SharedFile {
    /// The device and the inode, as `/proc` writes them.
    identity: String,
    offset: u64,
    path: String,
}

impl Futexes {
    fn process(&mut self, pid: Pid) -> &mut Process {
        self.processes.entry(pid).or_insert_with(|| {
            self.last_serial += 1;
            Process { serial: self.last_serial, ..Process::default() }
        })
    }

    /// For when its address space has gone.
    pub fn forget_process(&mut self, pid: Pid) {
        self.processes.remove(&pid);
    }

    /// Returns the thread as an object if somebody has been seen waiting at that address already.
    pub fn add_thread(&mut self, pid: Pid, address: u64, tid: Tid) -> Option<Arc<WaitObject>> {
        let thread = Arc::new(WaitObject {
            kind: ObjectKind::Thread,
            key: tid.0.into(),
            name: Name::default(),
        });
        let process = self.process(pid);
        process.threads.insert(address, Arc::clone(&thread));
        process.by_address.remove(&address).map(|_| thread)
    }

    pub fn remove_thread(&mut self, pid: Pid, address: u64, tid: Tid) {
        // Its stack may have gone to a new thread before it has left the CPU for good.
        if let Some(process) = self.processes.get_mut(&pid)
            && process.threads.get(&address).is_some_and(|thread| thread.key == u64::from(tid.0))
        {
            process.threads.remove(&address);
        }
    }

    /// Whether `other` has the memory at an address of `pid` too.
    pub fn share(&mut self, pid: Pid, address: u64, other: Pid) -> bool {
        let Some((file, _)) = self.process(pid).shared_file(pid, address) else { return false };
        Region::all(other)
            .iter()
            .any(|it| it.shared.as_ref().is_some_and(|it| it.identity == file.identity))
    }

    pub fn object(
        &mut self,
        pid: Pid,
        address: u64,
        operation: u32,
        resolver: &mut Resolver,
    ) -> Arc<WaitObject> {
        let process = self.process(pid);
        if let Some(known) = process.threads.get(&address).or(process.by_address.get(&address)) {
            return Arc::clone(known);
        }
        self.remembered += 1;
        if self.remembered > REMEMBERED {
            self.remembered = 0;
            self.shared.clear();
            self.processes
                .values_mut()
                .for_each(|process| process.by_address = FxHashMap::default());
        }
        let object = self.describe(pid, address, operation as i32, resolver);
        self.process(pid).by_address.insert(address, Arc::clone(&object));
        object
    }

    fn describe(
        &mut self,
        pid: Pid,
        address: u64,
        operation: i32,
        resolver: &mut Resolver,
    ) -> Arc<WaitObject> {
        let kind = match operation & libc::FUTEX_CMD_MASK {
            libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 => ObjectKind::Lock,
            _ => ObjectKind::Futex,
        };
        if let Some(gil) = resolver.gil_at(pid, address) {
            let key = FxBuildHasher.hash_one((self.process(pid).serial, gil));
            return Arc::new(WaitObject { kind: ObjectKind::Gil, key, name: "GIL".into() });
        }
        let bare = || Name::from(format!("{address:#x}"));
        let process = self.process(pid);
        let serial = process.serial;
        let may_be_shared = operation & libc::FUTEX_PRIVATE_FLAG == 0;
        let Some((file, offset)) =
            may_be_shared.then(|| process.shared_file(pid, address)).flatten()
        else {
            let name = resolver.variable(pid, address).unwrap_or_else(bare);
            return Arc::new(WaitObject {
                kind,
                key: FxBuildHasher.hash_one((serial, address)),
                name,
            });
        };
        let key = FxBuildHasher.hash_one((&file.identity, offset));
        // Memory without a file of its own has a made-up path that ends so.
        let name = if file.path.ends_with("(deleted)") {
            bare()
        } else {
            format!("{}+{offset:#x}", file.path).into()
        };
        Arc::clone(
            self.shared.entry(key).or_insert_with(|| Arc::new(WaitObject { kind, key, name })),
        )
    }
}

impl Process {
    /// The shared file at an address, and the offset into it.
    fn shared_file(&mut self, pid: Pid, address: u64) -> Option<(&SharedFile, u64)> {
        let holds = |region: &&Region| region.addresses.contains(&address);
        if !self.regions.iter().any(|region| holds(&region)) {
            self.regions = Region::all(pid);
        }
        let region = self.regions.iter().find(holds)?;
        let file = region.shared.as_ref()?;
        Some((file, file.offset.wrapping_add(address - region.addresses.start)))
    }
}

impl Region {
    fn all(pid: Pid) -> Vec<Self> {
        String::from_utf8_lossy(&maps(pid)).lines().filter_map(Self::parse).collect()
    }

    /// Takes a line of `/proc/PID/maps`.
    fn parse(line: &str) -> Option<Self> {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let [range, permissions, offset, device, inode, path] =
            line.splitn(6, ' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (start, end) = range.split_once('-')?;
        let file = SharedFile {
            identity: format!("{device} {inode}"),
            offset: hex(offset)?,
            path: path.trim().to_owned(),
        };
        Some(Self {
            addresses: hex(start)?..hex(end)?,
            shared: permissions.ends_with('s').then_some(file),
        })
    }
}
