//! The monitor that a thread is waiting to enter, and who has it.

use super::memory::Memory;
use super::tables::Tables;

const MAX_THREADS: u32 = 1 << 14;

/// A monitor that a thread is blocked on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JavaMonitor {
    pub address: u64,
    /// The id that its owner has in the JVM's own PID namespace, if that can be told.
    pub owner: Option<u32>,
}

pub(super) struct ThreadLayout {
    list: u64,
    count: u64,
    array: u64,
    os_thread: u64,
    tid: u64,
    stack_top: u64,
    stack_size: u64,
    pending_monitor: u64,
    owner: u64,
}

impl ThreadLayout {
    pub fn new(tables: &Tables) -> Option<Self> {
        Some(Self {
            list: tables.address("ThreadsSMRSupport::_java_thread_list")?,
            count: tables.offset("ThreadsList::_length")?,
            array: tables.offset("ThreadsList::_threads")?,
            os_thread: tables.offset("JavaThread::_osthread")?,
            tid: tables.offset("OSThread::_thread_id")?,
            stack_top: tables.offset("JavaThread::_stack_base")?,
            stack_size: tables.offset("JavaThread::_stack_size")?,
            pending_monitor: tables.offset("JavaThread::_current_pending_monitor")?,
            owner: tables.offset("ObjectMonitor::_owner")?,
        })
    }

    /// Each thread that is blocked on a monitor, by its id in the JVM's own PID namespace.
    pub fn contended(&self, memory: &Memory) -> Option<Vec<(u32, JavaMonitor)>> {
        let list = memory.u64(self.list, 0)?;
        let count = memory.u32(list, self.count).filter(|&count| count <= MAX_THREADS)?;
        let array = memory.read(memory.u64(list, self.array)?, 8 * u64::from(count))?;
        let threads = || array.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let tid = |thread| memory.u32(memory.u64(thread, self.os_thread)?, self.tid);
        // An owner that took the lock before anybody else wanted it is known by a place on its stack.
        let has_on_stack = |thread, address: u64| {
            let top = memory.u64(thread, self.stack_top).filter(|&top| address < top);
            top.is_some_and(|top| memory.u64(thread, self.stack_size) >= Some(top - address))
        };
        let mut owners = rustc_hash::FxHashMap::default();
        let mut blocked = |thread| {
            let address = memory.u64(thread, self.pending_monitor).filter(|&it| it != 0)?;
            let owner = *owners.entry(address).or_insert_with(|| {
                let owner = memory.u64(address, self.owner)?;
                let itself = threads().find(|&thread| thread == owner);
                tid(itself.or_else(|| threads().find(|&thread| has_on_stack(thread, owner)))?)
            });
            Some((tid(thread)?, JavaMonitor { address, owner }))
        };
        Some(threads().filter_map(&mut blocked).collect())
    }
}
