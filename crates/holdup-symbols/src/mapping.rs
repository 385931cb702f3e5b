//! Executable mappings, as perf records and `/proc/PID/maps` describe them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// Where `start` lies in the file.
    pub offset: u64,
    /// As the kernel spells it: a path, `[vdso]`, `//anon`, or nothing.
    pub path: PathBuf,
    pub identity: Identity,
}

/// What tells the mapped file from another one at the same path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    BuildId(Box<[u8]>),
    Inode {
        device: u64,
        inode: u64,
    },
    /// Whatever is at the path is taken on trust.
    Unknown,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Backing {
    File,
    Vdso,
    /// Code made at run time.
    Anonymous,
}

/// The paths that the kernel gives to private, shared and huge pages without a file.
const ANONYMOUS: [&str; 3] = ["//anon", "/dev/zero", "/anon_hugepage"];

/// Shared memory, which a JIT maps twice so that no page is both writable and executable.
const SHARED_MEMORY: [&str; 3] = ["/memfd:", "/dev/shm/", "/SYSV"];

impl Mapping {
    /// Whether it is generated code, should it turn out to be no ELF file.
    pub(crate) fn may_be_generated(&self) -> bool {
        let path = self.path.as_os_str().as_bytes();
        SHARED_MEMORY.iter().any(|name| path.starts_with(name.as_bytes()))
            && !matches!(self.identity, Identity::BuildId(_))
    }

    pub(crate) fn backing(&self) -> Backing {
        match self.path.as_os_str().as_bytes() {
            b"[vdso]" => Backing::Vdso,
            path if ANONYMOUS.iter().any(|name| path.starts_with(name.as_bytes())) => {
                Backing::Anonymous
            }
            [b'/', ..] => Backing::File,
            _ => Backing::Anonymous,
        }
    }

    /// The path without the kernel's mark for a file that has been unlinked.
    pub(crate) fn plain_path(&self) -> PathBuf {
        let path = self.path.as_os_str().as_bytes();
        OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into()
    }

    /// The executable mappings in the text of `/proc/PID/maps`.
    pub fn parse_all(maps: &[u8]) -> Vec<Self> {
        maps.split(|&byte| byte == b'\n').filter_map(Self::parse).collect()
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut word = || str::from_utf8(fields.next()?).ok();
        let (range, access, offset, device, inode) = (word()?, word()?, word()?, word()?, word()?);
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
        access.contains('x').then_some(())?;
        Some(Self {
            start: hex(start)?,
            end: hex(end)?,
            offset: hex(offset)?,
            path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
            identity: Identity::Inode {
                device: hex(major)? << 32 | hex(minor)?,
                inode: inode.parse().ok()?,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_executable_lines_count_and_paths_keep_their_spaces() {
        let maps = b"1000-2000 r--p 00000000 fe:00 12     /bin/a\n\
            2000-5000 r-xp 00001000 fe:01 12     /opt/my app/\x95 (deleted)\n\
            7000-8000 rwxp 00000000 00:00 0 \n";
        let [file, jit] = &Mapping::parse_all(maps)[..] else { panic!("two mappings") };
        assert_eq!((file.start, file.end, file.offset), (0x2000, 0x5000, 0x1000));
        assert_eq!(file.identity, Identity::Inode { device: 0xfe << 32 | 1, inode: 12 });
        assert_eq!(file.plain_path().as_os_str().as_bytes(), b"/opt/my app/\x95");
        assert!(jit.backing() == Backing::Anonymous);
    }
}
