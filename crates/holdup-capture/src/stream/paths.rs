//! The paths behind file descriptors. `bpf/descriptor.h` sends each once, ahead of the records that
//! refer to it by an id.

use holdup_model::Name;

use super::message::{self, Items, MessageHead};

pub const RECORD_PATH: u32 = 16;

const KNOWN_PATHS: usize = 4096;
const PATH_CUT: u32 = 1;

const PIPEFS: u64 = 0x5049_5045;
const SOCKFS: u64 = 0x534f_434b;
const ANON_INODE_FS: u64 = 0x0904_1934;
const PIDFS: u64 = 0x5049_4446;

/// The same table as the hooks have: each id at its remainder.
pub struct Paths(Vec<Option<(u64, Name)>>);

impl Default for Paths {
    fn default() -> Self {
        Self(vec![None; KNOWN_PATHS])
    }
}

impl Paths {
    /// Takes a `RECORD_PATH`. `None` if it cannot be decoded.
    pub fn learn(&mut self, record: &[u8]) -> Option<()> {
        let (head, items) = message::split(record)?;
        let id = head.files[0];
        self.0[id as usize % KNOWN_PATHS] = Some((id, path(head, items)));
        Some(())
    }

    /// `None` if the id is 0, or another has taken its place since.
    pub fn get(&self, id: u64) -> Option<&Name> {
        let (known, path) = self.0[id as usize % KNOWN_PATHS].as_ref()?;
        (*known == id).then_some(path)
    }
}

/// As the links in `/proc/PID/fd` spell it.
pub fn path(head: &MessageHead, items: Items<'_>) -> Name {
    let joined = joined(items);
    let [file_system, inode, ..] = head.arguments;
    Name::from(match file_system {
        PIPEFS => format!("pipe:[{inode}]"),
        SOCKFS => format!("socket:[{inode}]"),
        ANON_INODE_FS => format!("anon_inode:{joined}"),
        PIDFS => "anon_inode:[pidfd]".to_owned(),
        _ if head.flags & PATH_CUT != 0 => format!(".../{joined}"),
        _ => format!("/{joined}"),
    })
}

/// The names of a path, which come innermost first.
pub fn joined(items: Items<'_>) -> String {
    let names = items.filter(|item| item.0 == message::ITEM_DATA);
    let names: Vec<_> = names.map(|(_, name)| Name::from_bytes(name)).collect();
    names.iter().rev().map(Name::as_str).collect::<Vec<_>>().join("/")
}
