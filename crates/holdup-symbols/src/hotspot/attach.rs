//! Finding the JVM in a process, at the first frame of generated code.

use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard};

use holdup_model::{NameNote, Pid};
use object::LittleEndian as Le;
use object::elf::Sym64;
use object::read::elf::Sym;
use rustc_hash::FxHashMap;

use super::{Jvm, Refusal};
use crate::bytes::Bytes;
use crate::elf::Elf;
use crate::{Mapping, proc_folder};

const LIBRARY: &str = "libjvm.so";
const EXPORTS: &[u8] = b"gHotSpotVM";

/// A child shares its parent's until it calls exec, since it has the parent's frames.
#[derive(Clone)]
pub(crate) struct SharedJvm(Arc<Mutex<Jvm>>);

/// What a process has of a JVM.
#[derive(Clone, Default)]
pub(crate) enum Attachment {
    #[default]
    None,
    /// The library's code is mapped at this address, and nothing has been read yet.
    Mapped(u64),
    Read(SharedJvm),
}

impl SharedJvm {
    pub fn new(jvm: Jvm) -> Self {
        Self(Arc::new(Mutex::new(jvm)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Jvm> {
        self.0.lock().expect("one thread unwinds, and a panic ends it")
    }
}

impl Attachment {
    pub fn notice(&mut self, mapping: &Mapping) {
        let could_be = matches!(self, Self::None) && !mapping.path.as_os_str().is_empty();
        if could_be && mapping.plain_path().ends_with(LIBRARY) {
            *self = Self::Mapped(mapping.start);
        }
    }

    /// `bias` is what the process adds to the library's addresses. The error says why its Java
    /// frames will be missing.
    pub fn read(pid: Pid, library: &Elf, bias: u64) -> Result<Self, NameNote> {
        if library.is_arm64() {
            return Err(NameNote::JvmOnArm64);
        }
        let exports = exports(library).unwrap_or_default();
        if exports.is_empty() {
            return Err(NameNote::UnknownJvm { version: None });
        }
        let memory = File::open(proc_folder(pid).join("mem")).and_then(Bytes::of);
        let export = |name: &str| Some(exports.get(name.as_bytes())?.wrapping_add(bias));
        match Jvm::new(memory.map_err(|_| NameNote::UnreadableJvm)?, export) {
            Ok(jvm) => Ok(Self::Read(SharedJvm::new(jvm))),
            Err(Refusal::Unreadable) => Err(NameNote::UnreadableJvm),
            Err(Refusal::Unknown(version)) => Err(NameNote::UnknownJvm { version }),
        }
    }
}

/// The variables that lead to the tables. They survive stripping.
fn exports(library: &Elf) -> Option<FxHashMap<Vec<u8>, u64>> {
    let (symbols, strings) = (library.section(".dynsym")?, library.section(".dynstr")?);
    let count = symbols.len() / size_of::<Sym64<Le>>();
    let (symbols, _) = object::pod::slice_from_bytes::<Sym64<Le>>(&symbols, count).ok()?;
    let export = |symbol: &Sym64<Le>| {
        let text =
            strings.get(symbol.st_name(Le) as usize..).filter(|it| it.starts_with(EXPORTS))?;
        let name = text.iter().copied().take(64).take_while(|&byte| byte != 0).collect();
        Some((name, symbol.st_value(Le)))
    };
    Some(symbols.iter().filter_map(export).collect())
}
