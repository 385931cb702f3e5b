//! The unwind tables of files that have been closed, in case their programs run again.

use std::collections::VecDeque;

use crate::unwind::Table;

const MAX_BYTES: usize = 64 << 20;
const MAX_TABLES: usize = 128;

/// Each with its file's fingerprint, oldest first.
#[derive(Default)]
pub(super) struct SpareTables(VecDeque<(u64, Table)>);

impl SpareTables {
    pub fn keep(&mut self, fingerprint: u64, mut table: Table) {
        table.forget_rules();
        let mut size = self.0.iter().map(|(_, table)| table.size()).sum::<usize>() + table.size();
        while (size > MAX_BYTES || self.0.len() >= MAX_TABLES)
            && let Some((_, oldest)) = self.0.pop_front()
        {
            size -= oldest.size();
        }
        self.0.push_back((fingerprint, table));
    }

    pub fn take(&mut self, fingerprint: u64) -> Option<Table> {
        let index = self.0.iter().position(|(kept, _)| *kept == fingerprint)?;
        self.0.remove(index).map(|(_, table)| table)
    }
}
