//! What a running HotSpot JVM's memory says about its code. `unwind/hotspot.rs` walks its frames.
//!
//! The JVM reuses the memory of compiled code and of unloaded classes without telling the kernel.
//! So all that is read comes with witnesses: words that change when it stops being true. They are
//! checked before anything remembered is used, both here and in the hooks' memos.

mod attach;
mod code_cache;
mod damaged;
mod memory;
mod method;
mod monitors;
mod numbers;
mod tables;

use std::collections::BTreeMap;
use std::sync::Arc;

use holdup_model::Symbol;
use rustc_hash::FxHashMap;

pub(crate) use self::attach::{Attachment, SharedJvm};
use self::code_cache::CodeCache;
pub(crate) use self::code_cache::{Blob, Compiled, Kind};
pub use self::damaged::unwind_damaged_jvm;
use self::memory::Memory;
pub(crate) use self::memory::Witness;
use self::method::{Method, MethodLayout};
pub use self::monitors::JavaMonitor;
use self::monitors::ThreadLayout;
use self::numbers::Release;
use self::tables::Tables;
use crate::bytes::Bytes;

/// Past this many bytes, what is remembered of a JVM is dropped and read again.
const MAX_REMEMBERED: usize = 64 << 20;

#[derive(Debug, PartialEq, Eq)]
enum Refusal {
    Unreadable,
    /// With its version, if it tells that.
    Unknown(Option<u32>),
}

pub(crate) struct Jvm {
    memory: Memory,
    /// The address of a variable in its library.
    mapped: u64,
    code_cache: CodeCache,
    method_layout: MethodLayout,
    thread_layout: ThreadLayout,
    remembered: Remembered,
    /// Those of all that has been used for the present stack.
    witnesses: BTreeMap<u64, u32>,
}

#[derive(Default)]
struct Remembered {
    /// By their start.
    blobs: BTreeMap<u64, Arc<Blob>>,
    methods: FxHashMap<u64, Arc<Method>>,
    /// By the compilation's id and the scope.
    symbols: FxHashMap<(u32, Option<u32>), Vec<Symbol>>,
    size: usize,
}

impl Jvm {
    fn new(memory: Bytes, export: impl Fn(&str) -> Option<u64>) -> Result<Self, Refusal> {
        let memory = Memory::new(memory);
        let mapped = export("gHotSpotVMStructs").ok_or(Refusal::Unknown(None))?;
        let tables = Tables::read(&memory, export).unwrap_or_default();
        Self::with_tables(memory, mapped, &tables)
    }

    fn with_tables(memory: Memory, mapped: u64, tables: &Tables) -> Result<Self, Refusal> {
        let refusal = |version| match memory.is_gone(mapped) {
            true => Refusal::Unreadable,
            false => Refusal::Unknown(version),
        };
        let version = tables.address("Abstract_VM_Version::_vm_major_version");
        let version = version.and_then(|address| memory.u32(address, 0));
        let release = match version {
            Some(17) => Release::Java17,
            Some(21) => Release::Java21,
            _ => return Err(refusal(version)),
        };
        Ok(Self {
            code_cache: CodeCache::new(tables, release, &memory).ok_or_else(|| refusal(version))?,
            method_layout: MethodLayout::new(tables, release).ok_or_else(|| refusal(version))?,
            thread_layout: ThreadLayout::new(tables).ok_or_else(|| refusal(version))?,
            memory,
            mapped,
            remembered: Remembered::default(),
            witnesses: BTreeMap::new(),
        })
    }

    pub fn has_code_at(&self, address: u64) -> bool {
        self.code_cache.contains(address)
    }

    /// Returns the witnesses of all that was used since the last call, by address.
    pub fn end_stack(&mut self) -> impl Iterator<Item = Witness> + use<> {
        self.memory.renew_budget();
        if self.remembered.size > MAX_REMEMBERED {
            self.remembered = Remembered::default();
        }
        let witnesses = std::mem::take(&mut self.witnesses);
        witnesses.into_iter().map(|(address, value)| Witness { address, value })
    }

    /// A process's last stacks are unwound after it has gone, with what was last known of it.
    fn still_holds(&self, witnesses: &[Witness]) -> bool {
        let is_checked = |it: &Witness| self.witnesses.get(&it.address) == Some(&it.value);
        witnesses.iter().all(is_checked)
            || self.memory.bears_out(witnesses)
            || self.memory.is_gone(self.mapped)
    }

    fn rely_on(&mut self, witnesses: &[Witness]) {
        self.witnesses.extend(witnesses.iter().map(|witness| (witness.address, witness.value)));
    }

    pub fn blob(&mut self, address: u64) -> Option<Arc<Blob>> {
        let below = self.remembered.blobs.range(..=address).next_back().map(|found| found.1);
        let known = below.filter(|it| it.contains(address) && self.still_holds(&it.witnesses));
        let blob = match known {
            Some(blob) => Arc::clone(blob),
            None => {
                let blob = Arc::new(self.code_cache.read(&self.memory, address)?);
                // Those that began within it have been freed, and would hide it.
                let Remembered { blobs, size, .. } = &mut self.remembered;
                while let Some((&start, _)) =
                    blobs.range(blob.start..).next().filter(|old| blob.contains(*old.0))
                {
                    blobs.remove(&start);
                }
                *size += blob.size();
                blobs.insert(blob.start, Arc::clone(&blob));
                blob
            }
        };
        self.rely_on(&blob.witnesses);
        Some(blob)
    }

    /// The method of an interpreted frame.
    pub fn method(&mut self, address: u64) -> Option<Arc<Method>> {
        let method = self.look_up_method(address)?;
        self.rely_on(&method.witnesses);
        Some(method)
    }

    fn look_up_method(&mut self, address: u64) -> Option<Arc<Method>> {
        let known = self.remembered.methods.get(&address);
        if let Some(method) = known.filter(|method| self.still_holds(&method.witnesses)) {
            return Some(Arc::clone(method));
        }
        let method = Arc::new(self.method_layout.read(&self.memory, address)?);
        self.remembered.size += method.size();
        self.remembered.methods.insert(address, Arc::clone(&method));
        Some(method)
    }

    /// The methods at an instruction, outermost first. Compiled code keeps its methods' classes
    /// loaded, so its own witnesses are enough.
    pub fn symbols(&mut self, blob: &Blob, code: &Compiled, address: u64) -> Option<Vec<Symbol>> {
        let scope = code.scope_of(address);
        if let Some(symbols) = self.remembered.symbols.get(&(code.id, scope)) {
            return Some(symbols.clone());
        }
        let mut symbols = Vec::new();
        match scope {
            None => symbols.push(self.look_up_method(code.method)?.symbol(None)),
            Some(scope) => {
                let scopes = self.code_cache.scopes(blob, code, scope)?;
                for scope in scopes.iter().rev() {
                    symbols.push(self.look_up_method(scope.method)?.symbol(Some(scope.bytecode)));
                }
            }
        }
        self.remembered.size += 64 + size_of_val(&symbols[..]);
        self.remembered.symbols.insert((code.id, scope), symbols.clone());
        Some(symbols)
    }

    /// Each thread that is blocked on a monitor now, by its id in the JVM's own PID namespace.
    pub fn contended_monitors(&self) -> Vec<(u32, JavaMonitor)> {
        let contended = self.thread_layout.contended(&self.memory);
        self.memory.renew_budget();
        contended.unwrap_or_default()
    }
}
