//! Where a stripped file's symbols went: by build id, by debug link, or packed inside it.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::bytes::Bytes;
use crate::elf::Elf;
use crate::root::Root;

const DEBUG_FOLDER: &str = "/usr/lib/debug";
const MAX_MINI_DEBUG_INFO: u64 = 64 << 20;

#[derive(Default)]
pub(crate) struct DebugFiles {
    pub separate: Option<Elf>,
    /// What dwz moved out of several debug files into one.
    pub supplement: Option<Elf>,
}

impl DebugFiles {
    pub fn find(elf: &Elf, path: &Path, roots: &[Root]) -> Self {
        let by_id = || by_build_id(elf.build_id()?, None, roots);
        let separate = by_id().or_else(|| by_link(elf, path, roots));
        let supplement =
            separate.as_ref().unwrap_or(elf).section(".gnu_debugaltlink").and_then(|link| {
                let (name, id) = split_name(&link)?;
                by_build_id(id, Some(name), roots)
            });
        Self { separate, supplement }
    }
}

fn search(paths: &[PathBuf], roots: &[Root], wanted: impl Fn(&Elf) -> bool) -> Option<Elf> {
    let files = roots.iter().flat_map(|root| paths.iter().flat_map(|path| root.open(path)));
    files.filter_map(Elf::open).find(wanted)
}

fn by_build_id(id: &[u8], hint: Option<&Path>, roots: &[Root]) -> Option<Elf> {
    let (first, rest) = id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    let usual = PathBuf::from(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug"));
    let paths: Vec<_> = [usual].into_iter().chain(hint.map(Path::to_owned)).collect();
    search(&paths, roots, |found| found.build_id() == Some(id))
}

fn by_link(elf: &Elf, path: &Path, roots: &[Root]) -> Option<Elf> {
    let link = elf.section(".gnu_debuglink")?;
    let (name, rest) = split_name(&link)?;
    let checksum = u32::from_le_bytes(*rest.last_chunk()?);
    let folder = path.parent()?;
    let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").ok()?);
    let paths =
        [folder.to_owned(), folder.join(".debug"), mirrored].map(|folder| folder.join(name));
    search(&paths, roots, |found| match (elf.build_id(), found.build_id()) {
        // The link may carry the file's own name, and so lead back to it.
        _ if found.section_addresses(".gnu_debuglink").is_some() => false,
        (Some(ours), Some(theirs)) => ours == theirs,
        _ => found.checksum() == Some(checksum),
    })
}

/// A link section starts with a file name and a NUL.
fn split_name(section: &[u8]) -> Option<(&Path, &[u8])> {
    let end = section.iter().position(|&byte| byte == 0)?;
    Some((OsStr::from_bytes(&section[..end]).as_ref(), &section[end + 1..]))
}

/// MiniDebugInfo: an xz-packed ELF file with the symbols that `.dynsym` lacks.
pub(crate) fn mini_debug_info(elf: &Elf) -> Option<Elf> {
    let packed = elf.section(".gnu_debugdata")?;
    let stream = liblzma::stream::Stream::new_stream_decoder(2 * MAX_MINI_DEBUG_INFO, 0).ok()?;
    let mut image = Vec::new();
    liblzma::read::XzDecoder::new_stream(&packed[..], stream)
        .take(MAX_MINI_DEBUG_INFO)
        .read_to_end(&mut image)
        .ok()?;
    Elf::parse(Bytes::Memory(image))
}
