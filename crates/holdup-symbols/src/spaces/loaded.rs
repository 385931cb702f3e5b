//! One open module: its file, its unwind table, and what it is called in the stacks.

use std::sync::Arc;

use holdup_model::{Module, ModuleId, Name, Stacks};

use crate::binary::Binary;
use crate::namer::NameFile;
use crate::perf_map::MapFile;
use crate::unwind::{Code, Table};

pub(super) enum Contents {
    Binary { binary: Arc<Binary>, fingerprint: u64, table: Option<Box<Table>> },
    Generated(Arc<MapFile>),
    Unreadable,
}

pub(super) struct Loaded {
    /// As it was mapped. The module's may have a number added.
    pub path: Name,
    pub module: Module,
    /// In the present epoch, once a frame has landed in it.
    pub id: Option<ModuleId>,
    pub contents: Contents,
}

impl Loaded {
    pub fn id(&mut self, stacks: &mut Stacks) -> ModuleId {
        *self.id.get_or_insert_with(|| stacks.add_module(self.module.clone()))
    }

    pub fn binary(&self) -> Option<&Binary> {
        match &self.contents {
            Contents::Binary { binary, .. } => Some(binary),
            _ => None,
        }
    }

    pub fn is_generated(&self) -> bool {
        matches!(self.contents, Contents::Generated(_))
    }

    /// Whether it can serve another mapping. A file that one process's exit hid may be within
    /// reach through the next.
    pub fn is_usable(&self) -> bool {
        match &self.contents {
            Contents::Binary { binary, .. } => binary.elf.is_unchanged(),
            Contents::Generated(_) => true,
            Contents::Unreadable => false,
        }
    }

    pub fn name_file(&self) -> Option<(ModuleId, NameFile)> {
        let file = match &self.contents {
            Contents::Binary { binary, .. } => NameFile::Binary(Arc::clone(binary)),
            Contents::Generated(map) => NameFile::PerfMap(Arc::clone(map)),
            Contents::Unreadable => return None,
        };
        Some((self.id?, file))
    }

    /// Without the file, its offsets stand in for addresses.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.binary().map_or(Some(offset), |binary| binary.elf.address_of(offset))
    }

    pub fn code(&mut self, address: u64) -> Code<'_> {
        let bare = Code { address, elf: None, table: None, unreadable: false };
        match &mut self.contents {
            Contents::Binary { binary, table, .. } => {
                Code { elf: Some(&binary.elf), table: table.as_deref_mut(), ..bare }
            }
            Contents::Generated(_) => bare,
            Contents::Unreadable => Code { unreadable: true, ..bare },
        }
    }
}
