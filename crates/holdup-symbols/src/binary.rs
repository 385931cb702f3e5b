//! Finding the very file that a process mapped, and never another one at its path.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::OnceLock;

use holdup_model::{Name, Pid};

use crate::bytes::Bytes;
use crate::debug_file::{DebugFiles, mini_debug_info};
use crate::elf::Elf;
use crate::mapping::{Backing, Identity, Mapping};
use crate::python::image::Image;
use crate::root::{Root, open_regular, proc_folder};
use crate::symtab::SymbolTable;
use crate::variables::Variables;

/// A program or library, held open with its debug files so that it outlives its process and its name.
pub(crate) struct Binary {
    pub elf: Elf,
    pub debug: DebugFiles,
    /// Read when a variable is first asked for, which most runs never do.
    variables: OnceLock<Variables>,
    python: OnceLock<Option<Image>>,
}

impl Binary {
    /// `family` is the process and then its ancestors, whose roots serve once it has exited.
    /// It is empty for a trace from a file. The error completes "no names for PATH: ".
    pub fn find(
        mapping: &Mapping,
        family: &[Pid],
        other_root: Option<&Path>,
    ) -> Result<Self, String> {
        let path = mapping.plain_path();
        let roots: Vec<_> = family
            .iter()
            .map(|&pid| Root::of(pid))
            .chain(other_root.map(Root::at))
            .chain([Root::own()])
            .flatten()
            .collect();
        let elf = if mapping.backing() == Backing::Vdso {
            // The running kernel's, which a file's need not be.
            let expected = |elf: &Elf| {
                !family.is_empty() || has_build_id(elf, &mapping.identity) == Some(true)
            };
            own_vdso().filter(expected).ok_or("it is another kernel's")?
        } else {
            let link = format!("map_files/{:x}-{:x}", mapping.start, mapping.end);
            let mapped =
                family.iter().take(1).map(|&pid| open_regular(&proc_folder(pid).join(&link)));
            first_match(mapped.chain(roots.iter().map(|root| root.open(&path))), &mapping.identity)?
        };
        Ok(Self {
            debug: DebugFiles::find(&elf, &path, &roots),
            elf,
            variables: OnceLock::new(),
            python: OnceLock::new(),
        })
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let elf = Elf::open(open_regular(path)?)
            .ok_or_else(|| io::Error::other("it is not an ELF file"))?;
        // A link under /proc opens a file that may have no path here.
        let real = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        Ok(Self {
            debug: DebugFiles::find(&elf, &real, &[Root::own()?]),
            elf,
            variables: OnceLock::new(),
            python: OnceLock::new(),
        })
    }

    /// The files that may hold DWARF, the better one first.
    pub fn files(&self) -> impl Iterator<Item = &Elf> {
        self.separate().into_iter().chain([&self.elf])
    }

    /// Tells the file from any that takes its place once it is closed, even under its inode number.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let file = self.elf.metadata();
        let stamp = file.map(|f| (f.dev(), f.ino(), f.size(), f.ctime(), f.ctime_nsec()));
        (stamp, self.elf.build_id()).hash(&mut hasher);
        hasher.finish()
    }

    /// Whether holding it open could keep somebody from unmounting, or from getting its space back.
    pub fn is_in_the_way(&self, root_device: u64) -> bool {
        self.elf.metadata().is_some_and(|file| file.nlink() == 0 || file.dev() != root_device)
    }

    pub fn separate(&self) -> Option<&Elf> {
        self.debug.separate.as_ref().filter(|file| file.is_unchanged())
    }

    pub fn python(&self) -> Option<&Image> {
        self.python.get_or_init(|| Image::of(&self.elf)).as_ref()
    }

    pub fn variable(&self, address: u64) -> Option<Name> {
        let variables = || self.variables.get_or_init(|| Variables::read(self.files()));
        self.elf.is_writable(address).then(variables)?.lookup(address)
    }

    pub fn symbols(&self) -> SymbolTable {
        let separate = self.separate();
        let mini = separate.is_none().then(|| mini_debug_info(&self.elf)).flatten();
        SymbolTable::read([Some(&self.elf), separate, mini.as_ref()].into_iter().flatten())
    }
}

fn has_build_id(elf: &Elf, identity: &Identity) -> Option<bool> {
    let Identity::BuildId(expected) = identity else { return None };
    // perf.data pads an id to 20 bytes.
    let padding = elf.build_id().and_then(|id| expected.strip_prefix(id));
    Some(padding.is_some_and(|padding| padding.iter().all(|&byte| byte == 0)))
}

fn first_match(
    candidates: impl Iterator<Item = io::Result<File>>,
    identity: &Identity,
) -> Result<Elf, String> {
    let mut reason = "the file is gone".to_owned();
    for candidate in candidates {
        let file = match candidate {
            Ok(file) => file,
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(error) => {
                reason = error.to_string();
                continue;
            }
        };
        // The device is left out: overlayfs and btrfs give stat another one than they give a mapping.
        let same_inode = match identity {
            Identity::Inode { inode, .. } => {
                file.metadata().is_ok_and(|found| found.ino() == *inode)
            }
            _ => true,
        };
        match Elf::open(file) {
            Some(elf) if same_inode && has_build_id(&elf, identity) != Some(false) => {
                return Ok(elf);
            }
            None if same_inode => reason = "it is not an ELF file, or is damaged".to_owned(),
            _ => reason = "another file has taken its place".to_owned(),
        }
    }
    Err(reason)
}

fn own_vdso() -> Option<Elf> {
    let mappings = Mapping::parse_all(&fs::read("/proc/self/maps").ok()?);
    let vdso = mappings.iter().find(|mapping| mapping.backing() == Backing::Vdso)?;
    let mut image = vec![0; (vdso.end - vdso.start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, vdso.start).ok()?;
    Elf::parse(Bytes::Memory(image))
}
