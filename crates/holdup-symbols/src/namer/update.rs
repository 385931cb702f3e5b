//! What goes from the thread that unwinds to the thread that names.

use std::sync::Arc;

use holdup_model::{Additions, Module, ModuleId};

use crate::binary::Binary;
use crate::perf_map::MapFile;

/// Where a module's names are. A file stays open for as long as one of these refers to it.
#[derive(Clone)]
pub(crate) enum NameFile {
    Binary(Arc<Binary>),
    PerfMap(Arc<MapFile>),
}

#[derive(Clone, Default)]
pub(crate) struct Files {
    /// Those of the new locations. A module may have several, or none.
    pub open: Vec<(ModuleId, NameFile)>,
    /// The generated code of processes that have gone, whose maps are as whole as they will get.
    pub ended_jits: Vec<Module>,
}

/// What a collector's stacks have gained since the last update, and the files that can name it.
///
/// A [`Namer`](super::Namer) must get every update, in order.
#[derive(Clone, Default)]
pub struct StackUpdate {
    pub(super) additions: Additions,
    pub(super) files: Files,
    begins_epoch: bool,
    ends_epoch: bool,
}

impl StackUpdate {
    /// For stacks that have no user frames.
    pub fn new(additions: Additions) -> Self {
        Self::with_files(additions, Files::default())
    }

    pub(crate) fn with_files(additions: Additions, files: Files) -> Self {
        Self { additions, files, ..Self::default() }
    }

    /// Marks it as the first of an epoch other than the first, or as the last of one.
    pub fn at_edges(self, begins_epoch: bool, ends_epoch: bool) -> Self {
        Self { begins_epoch, ends_epoch, ..self }
    }

    /// Whether the tables start afresh here. The events that come with it use only the new ids.
    pub fn begins_epoch(&self) -> bool {
        self.begins_epoch
    }

    /// Whether the next update begins an epoch.
    pub fn ends_epoch(&self) -> bool {
        self.ends_epoch
    }

    pub fn is_empty(&self) -> bool {
        let Additions { modules, locations, nodes } = &self.additions;
        modules.len() + locations.len() + nodes.len() + self.files.ended_jits.len() == 0
            && !self.begins_epoch
    }
}
