//! The blobs of the code cache: the interpreter, compiled methods and stubs.

use std::ops::Range;

use holdup_model::Name;

use super::memory::{Memory, Witness, bytes_at, u32_at, u64_at};
use super::numbers::{Numbers, Release};
use super::tables::Tables;

const MAX_HEAPS: u32 = 8;
const MAX_BLOB: u32 = 8 << 20;
/// A heap's map has a byte for each segment: this if it is free, else how far to go back towards
/// the block's start.
const FREE_SEGMENT: u8 = 0xff;
const MAX_HOPS: usize = 4096;
/// Both compilers stop inlining far sooner.
const MAX_INLINING: usize = 256;

pub(super) struct CodeCache {
    release: Release,
    heaps: Vec<Heap>,
    block_header: u64,
    block_is_used: u64,
    name: u64,
    size: u64,
    frame_words: u64,
    code_begin: u64,
    method: u64,
    compile_id: u64,
    verified_entry: u64,
    deopt_handlers: [u64; 2],
    original_pc: u64,
    metadata: u64,
    scopes: u64,
    records: u64,
    records_end: u64,
    record_size: u64,
    record_pc: u64,
    record_scope: u64,
}

struct Heap {
    reserved: Range<u64>,
    map: u64,
    segment_bits: u32,
}

pub(crate) struct Blob {
    pub start: u64,
    bytes: Vec<u8>,
    /// With the return address. It is 0 where the size varies.
    pub frame_size: u64,
    pub kind: Kind,
    /// Only compiled methods are ever freed, so only they have any.
    pub(super) witnesses: Vec<Witness>,
}

pub(crate) enum Kind {
    Interpreter,
    Compiled(Compiled),
    Stub(Name),
}

/// What HotSpot calls an nmethod.
pub(crate) struct Compiled {
    pub(super) method: u64,
    /// Counts the JVM's compilations.
    pub(super) id: u32,
    /// The code before it only checks the receiver's class.
    pub verified_entry: u64,
    /// A frame that is to be deoptimised returns to one of these.
    pub deopt_handlers: [u64; 2],
    /// Where such a frame keeps its true return address, from its stack pointer.
    pub original_pc: u64,
    /// Offsets in the blob.
    metadata: u64,
    scopes: u64,
    /// The addresses that the compiler described, in order, each with its innermost scope.
    records: Vec<(u64, u32)>,
}

/// One method of those that are inlined at an address.
pub(super) struct Scope {
    pub method: u64,
    pub bytecode: u32,
}

impl CodeCache {
    pub fn new(tables: &Tables, release: Release, memory: &Memory) -> Option<Self> {
        Some(Self {
            release,
            heaps: heaps(tables, memory)?,
            block_header: tables.size("HeapBlock")?,
            block_is_used: tables.offset("HeapBlock::Header::_used")?,
            name: tables.offset("CodeBlob::_name")?,
            size: tables.offset("CodeBlob::_size")?,
            frame_words: tables.offset("CodeBlob::_frame_size")?,
            code_begin: tables.offset("CodeBlob::_code_begin")?,
            method: tables.offset("CompiledMethod::_method")?,
            compile_id: tables.offset("nmethod::_compile_id")?,
            verified_entry: tables.offset("nmethod::_verified_entry_point")?,
            deopt_handlers: [
                tables.offset("CompiledMethod::_deopt_handler_begin")?,
                tables.offset("CompiledMethod::_deopt_mh_handler_begin")?,
            ],
            original_pc: tables.offset("nmethod::_orig_pc_offset")?,
            metadata: tables.offset("nmethod::_metadata_offset")?,
            scopes: tables.offset("CompiledMethod::_scopes_data_begin")?,
            records: tables.offset("nmethod::_scopes_pcs_offset")?,
            records_end: tables.offset("nmethod::_dependencies_offset")?,
            record_size: tables.size("PcDesc").filter(|&size| size >= 8)?,
            record_pc: tables.offset("PcDesc::_pc_offset")?,
            record_scope: tables.offset("PcDesc::_scope_decode_offset")?,
        })
    }

    pub fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.reserved.contains(&address))
    }

    /// The blob that an address lies in.
    pub fn read(&self, memory: &Memory, address: u64) -> Option<Blob> {
        let heap = self.heaps.iter().find(|heap| heap.reserved.contains(&address))?;
        let block = heap.block(memory, address)?;
        let is_used = memory.witness(block, self.block_is_used).filter(|it| it.value as u8 == 1)?;
        let start = block.checked_add(self.block_header)?;
        let size = memory.u32(start, self.size).filter(|&size| size <= MAX_BLOB)?;
        let bytes = memory.read(start, size.into())?;
        let name = memory.c_string(u64_at(&bytes, self.name)?)?;
        let (kind, witnesses) = match name.as_str() {
            "Interpreter" => (Kind::Interpreter, Vec::new()),
            "nmethod" | "native nmethod" => {
                let compiled = self.compiled(start, &bytes)?;
                // A freed block keeps its contents until they are overwritten, so the id is not enough.
                let id = Witness { address: start + self.compile_id, value: compiled.id };
                (Kind::Compiled(compiled), vec![is_used, id])
            }
            _ => (Kind::Stub(name.into()), Vec::new()),
        };
        let frame_size = 8 * (u32_at(&bytes, self.frame_words)? as i32).max(0) as u64;
        let blob = Blob { start, bytes, frame_size, kind, witnesses };
        (blob.contains(address) && memory.bears_out(&blob.witnesses)).then_some(blob)
    }

    fn compiled(&self, start: u64, bytes: &[u8]) -> Option<Compiled> {
        let (number, pointer) = (|at| u32_at(bytes, at), |at| u64_at(bytes, at));
        let code = pointer(self.code_begin)?;
        let table =
            bytes.get(number(self.records)? as usize..number(self.records_end)? as usize)?;
        let record = |record| {
            let address = code.checked_add(u32_at(record, self.record_pc)?.into())?;
            // The table's two ends, and places without a Java frame, have no scope.
            Some((address, u32_at(record, self.record_scope).filter(|&scope| scope != 0)?))
        };
        Some(Compiled {
            method: pointer(self.method)?,
            id: number(self.compile_id)?,
            verified_entry: pointer(self.verified_entry)?,
            deopt_handlers: [pointer(self.deopt_handlers[0])?, pointer(self.deopt_handlers[1])?],
            original_pc: number(self.original_pc)?.into(),
            metadata: number(self.metadata)?.into(),
            scopes: pointer(self.scopes)?.wrapping_sub(start),
            records: table.chunks_exact(self.record_size as usize).filter_map(record).collect(),
        })
    }

    /// A scope and those that it is inlined into, innermost first.
    pub fn scopes(&self, blob: &Blob, compiled: &Compiled, mut at: u32) -> Option<Vec<Scope>> {
        let mut scopes = Vec::new();
        while at != 0 {
            (scopes.len() < MAX_INLINING).then_some(())?;
            let bytes = blob.bytes.get(compiled.scopes.checked_add(at.into())? as usize..)?;
            let mut numbers = Numbers { bytes, release: self.release };
            at = numbers.unsigned()?;
            // Both count from 1. A bytecode of 0 stands for the method's entry.
            let slot = u64::from(numbers.unsigned()?.checked_sub(1)?);
            let bytecode = numbers.unsigned()?.saturating_sub(1);
            let method = u64_at(&blob.bytes, compiled.metadata + 8 * slot)?;
            scopes.push(Scope { method, bytecode });
        }
        Some(scopes)
    }
}

fn heaps(tables: &Tables, memory: &Memory) -> Option<Vec<Heap>> {
    let list = memory.u64(tables.address("CodeCache::_heaps")?, 0)?;
    let count = memory.u32(list, tables.offset("GrowableArrayBase::_len")?)?;
    let array = memory.u64(list, tables.offset("GrowableArray<int>::_data")?)?;
    let (low, high) = ("VirtualSpace::_low_boundary", "VirtualSpace::_high_boundary");
    let heap = |index: u32| {
        let heap = memory.u64(array, 8 * u64::from(index))?;
        let edge = |space, edge| memory.u64(heap, tables.offset(space)? + tables.offset(edge)?);
        let bits = memory.u32(heap, tables.offset("CodeHeap::_log2_segment_size")?)?;
        Some(Heap {
            reserved: edge("CodeHeap::_memory", low)?..edge("CodeHeap::_memory", high)?,
            map: edge("CodeHeap::_segmap", low)?,
            segment_bits: Some(bits).filter(|&bits| bits < u32::BITS)?,
        })
    };
    (1..=MAX_HEAPS).contains(&count).then(|| (0..count).map(heap).collect())?
}

impl Heap {
    fn block(&self, memory: &Memory, address: u64) -> Option<u64> {
        let mut segment = (address - self.reserved.start) >> self.segment_bits;
        for _ in 0..MAX_HOPS {
            match memory.u8(self.map, segment)? {
                0 => return Some(self.reserved.start + (segment << self.segment_bits)),
                FREE_SEGMENT => break,
                back => segment = segment.checked_sub(back.into())?,
            }
        }
        None
    }
}

impl Blob {
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes.len() as u64
    }

    /// The bytes at an address, with zeros for those beyond the blob.
    pub fn code<const N: usize>(&self, address: u64) -> [u8; N] {
        let offset = address.wrapping_sub(self.start);
        let byte = |at: usize| bytes_at::<1>(&self.bytes, offset.wrapping_add(at as u64));
        std::array::from_fn(|at| byte(at).map_or(0, |[byte]| byte))
    }

    /// About how many bytes it holds.
    pub(super) fn size(&self) -> usize {
        256 + 2 * self.bytes.len()
    }
}

impl Compiled {
    /// Whether the compiler described this very address, as it does for calls and safepoints.
    pub fn describes(&self, address: u64) -> bool {
        self.records.binary_search_by_key(&address, |record| record.0).is_ok()
    }

    /// A record describes the code that leads up to its address.
    pub(super) fn scope_of(&self, instruction: u64) -> Option<u32> {
        let next = self.records.partition_point(|record| record.0 <= instruction);
        self.records.get(next).filter(|_| instruction >= self.verified_entry).map(|it| it.1)
    }
}
