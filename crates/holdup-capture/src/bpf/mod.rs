//! Loading a BPF object and attaching its hooks. Dropping the object detaches them all.

mod direct_loads;
mod kernel_types;
#[cfg(test)]
mod layouts;
mod mapped;
mod raw;
mod raw_btf;

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::thread::{self, JoinHandle};

use aya::maps::{Map, MapData, MapError};
use aya::programs::{BtfTracePoint, Iter, Program, ProgramError, ProgramFd};
use aya::{Btf, Ebpf, EbpfLoader, VerifierLogLevel};

use aya_obj::btf::BtfKind;

use self::kernel_types::KernelTypes;
pub(crate) use self::kernel_types::Tracepoints;
pub(crate) use self::mapped::Mapped;
pub(crate) use self::raw::{create, create_ring, set_inner_map};
use crate::{CaptureError, requirements};

const CANNOT_LIST: &str = "cannot list the threads";

/// A committed object, built from `bpf/NAME.bpf.c`.
macro_rules! object_bytes {
    ($name:literal) => {{
        #[cfg(target_arch = "x86_64")]
        let bytes = $crate::bpf::object_bytes!("/bpf/objects/", $name);
        #[cfg(target_arch = "aarch64")]
        let bytes = $crate::bpf::object_bytes!("/bpf/objects/arm64/", $name);
        bytes
    }};
    ($folder:literal, $name:literal) => {
        aya::include_bytes_aligned!(concat!(env!("CARGO_MANIFEST_DIR"), $folder, $name, ".o"))
    };
}
pub(crate) use object_bytes;

#[derive(Default)]
pub(crate) struct Spec<'a> {
    pub bytes: &'a [u8],
    /// `const volatile` globals, by name.
    pub constants: Vec<(&'a str, &'a [u8])>,
    /// Maps' sizes, by name.
    pub sizes: Vec<(&'a str, u32)>,
}

pub(crate) struct Object {
    pub ebpf: Ebpf,
    /// The file that it was made from, as it was patched for this kernel.
    pub bytes: Vec<u8>,
    /// The kernel's functions and tracepoints, under its own ids.
    pub btf: Btf,
    /// The kernel's types that the object reads.
    pub types: Btf,
    /// Programs that aya has let go of and that links keep running, for their statistics.
    pub unloaded: Vec<ProgramFd>,
}

/// The slow first part of loading an object, which does not depend on its settings.
pub(crate) struct Loader(KernelTypes, JoinHandle<EbpfLoader<'static>>);

impl Loader {
    pub fn new(object: &[u8]) -> Result<Self, CaptureError> {
        requirements::check(&requirements::bpf())?;
        // aya's loader starts by parsing all of the kernel's types, of which we give it a part.
        let making = thread::Builder::new()
            .spawn(|| {
                let mut loader = EbpfLoader::new();
                loader.btf(None);
                loader
            })
            .map_err(CaptureError::of("cannot start a thread"))?;
        // Read here, because aya would skip relocation in silence if its own attempt failed.
        KernelTypes::read(object)
            .map(|types| Self(types, making))
            .map_err(CaptureError::of("cannot read the kernel's BTF"))
    }

    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.0.hooks.id_by_type_name_kind(&format!("btf_trace_{name}"), BtfKind::Typedef).is_ok()
    }

    /// For the setting that `bpf/peek.h` reads.
    pub fn word_type(&self) -> u32 {
        self.0.direct_loads.map_or(0, |loads| loads.word_type)
    }

    /// Creates the maps. No program is loaded yet.
    pub fn load(self, spec: &Spec<'_>) -> Result<Object, CaptureError> {
        let KernelTypes { hooks: btf, types, direct_loads } = self.0;
        let bytes = direct_loads.map_or_else(|| spec.bytes.to_vec(), |it| it.patch(spec.bytes));
        let mut loader = self.1.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        loader
            .btf(Some(&types))
            .allow_unsupported_maps()
            .verifier_log_level(VerifierLogLevel::DEBUG);
        for &(name, value) in &spec.constants {
            loader.override_global(name, value, true);
        }
        for &(name, size) in &spec.sizes {
            loader.map_max_entries(name, size);
        }
        let ebpf = loader.load(&bytes).map_err(CaptureError::of("cannot create the BPF maps"))?;
        Ok(Object { ebpf, bytes, btf, types, unloaded: Vec::new() })
    }
}

impl Object {
    pub fn load(spec: &Spec<'_>) -> Result<Self, CaptureError> {
        Loader::new(spec.bytes)?.load(spec)
    }

    pub fn has(&self, program: &str) -> bool {
        self.ebpf.program(program).is_some()
    }

    pub fn is_loaded(&self, program: &str) -> bool {
        self.ebpf.program(program).is_some_and(|program| program.fd().is_ok())
    }

    /// Loads a `tp_btf` program, which does not run yet.
    pub fn verify(&mut self, name: &str, tracepoint: &str) -> Result<(), CaptureError> {
        let program: &mut BtfTracePoint = program(&mut self.ebpf, name)?;
        unless_loaded(program.load(tracepoint, &self.btf)).map_err(load_failure(name))
    }

    /// Loads programs ahead of their use, each with its tracepoint or what it iterates over.
    /// One that fails does so again when it is used, and is reported then.
    pub fn verify_side_by_side(&mut self, programs: &[(&str, &str)]) {
        const THREADS: usize = 4;
        let wanted = self.ebpf.programs_mut().filter_map(|(name, program)| {
            Some((program, programs.iter().position(|wanted| wanted.0 == name)?))
        });
        // The longest programs come last in the list, and are verified first.
        let mut wanted: Vec<_> = wanted.collect();
        wanted.sort_by_key(|&(_, place)| place);
        let (queue, btf) = (Mutex::new(wanted), &self.btf);
        let work = || {
            while let Some((program, place)) = queue.lock().ok().and_then(|mut queue| queue.pop()) {
                let target = programs[place].1;
                let _ = match program {
                    Program::BtfTracePoint(program) => program.load(target, btf),
                    Program::Iter(program) => program.load(target, btf),
                    Program::PerfEvent(program) => program.load(),
                    Program::RawTracePoint(program) => program.load(),
                    _ => Ok(()),
                };
            }
        };
        thread::scope(|scope| {
            (1..THREADS).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
    }

    /// Loads a program and attaches it. One of `raw_tp` may have several tracepoints, and one of `tp_btf` only one.
    pub fn attach(&mut self, name: &str, tracepoint: &str) -> Result<(), CaptureError> {
        let attached = if let Some(Program::RawTracePoint(program)) = self.ebpf.program_mut(name) {
            unless_loaded(program.load()).map_err(load_failure(name))?;
            program.attach(tracepoint).map(drop)
        } else {
            self.verify(name, tracepoint)?;
            program::<BtfTracePoint>(&mut self.ebpf, name)?.attach().map(drop)
        };
        attached.map_err(CaptureError::of(format!("cannot attach to the tracepoint {tracepoint}")))
    }

    /// Loads a program for `perf::attach`.
    pub fn for_perf(&mut self, name: &str) -> Result<BorrowedFd<'_>, CaptureError> {
        let loaded = match self.ebpf.program_mut(name) {
            Some(Program::TracePoint(program)) => program.load().and_then(|()| program.fd()),
            Some(Program::PerfEvent(program)) => {
                unless_loaded(program.load()).and_then(|()| program.fd())
            }
            _ => return Err(missing(name)),
        };
        loaded.map(AsFd::as_fd).map_err(load_failure(name))
    }

    /// Detaches the hooks before the object is dropped. Its maps stay readable.
    pub fn detach_all(&mut self) {
        for (_, program) in self.ebpf.programs_mut() {
            // It fails only for a program that was never loaded.
            let _ = match program {
                Program::BtfTracePoint(program) => program.unload(),
                Program::RawTracePoint(program) => program.unload(),
                Program::TracePoint(program) => program.unload(),
                Program::PerfEvent(program) => program.unload(),
                Program::UProbe(program) => program.unload(),
                Program::KProbe(program) => program.unload(),
                Program::FEntry(program) => program.unload(),
                Program::FExit(program) => program.unload(),
                _ => Ok(()),
            };
        }
    }

    pub fn load_iterator(&mut self, name: &str) -> Result<(), CaptureError> {
        self.load_iterator_over(name, "task")
    }

    /// Does nothing if it is loaded already.
    pub fn load_iterator_over(&mut self, name: &str, what: &str) -> Result<(), CaptureError> {
        unless_loaded(program::<Iter>(&mut self.ebpf, name)?.load(what, &self.btf))
            .map_err(load_failure(name))
    }

    /// Runs a loaded iterator over every thread in our PID namespace.
    pub fn iterate(&mut self, name: &str) -> Result<(), CaptureError> {
        self.read_iterator(name).map(drop)
    }

    /// The same, for one that writes.
    pub fn read_iterator(&mut self, name: &str) -> Result<Vec<u8>, CaptureError> {
        let mut written = Vec::new();
        self.open_iterator(name)?
            .read_to_end(&mut written)
            .map_err(CaptureError::of(CANNOT_LIST))?;
        Ok(written)
    }

    /// The iterator runs as the file is read, until it has written as much as was asked for.
    pub fn open_iterator(&mut self, name: &str) -> Result<File, CaptureError> {
        let program: &mut Iter = program(&mut self.ebpf, name)?;
        let mut open = || -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
            let link = program.attach()?;
            Ok(program.take_link(link)?.into_file()?)
        };
        open().map_err(CaptureError::of(CANNOT_LIST))
    }

    /// A second handle to a map, as one of aya's typed maps. The object's own stays open for
    /// programs that are loaded later.
    pub fn take<M: TryFrom<Map, Error = MapError>>(
        &mut self,
        name: &str,
    ) -> Result<M, CaptureError> {
        let Some(
            Map::Array(data)
            | Map::HashMap(data)
            | Map::LruHashMap(data)
            | Map::PerCpuArray(data)
            | Map::PerCpuHashMap(data)
            | Map::RingBuf(data),
        ) = self.ebpf.map(name)
        else {
            return Err(missing(name));
        };
        let handle = || {
            M::try_from(Map::from_map_data(MapData::from_fd(
                data.fd().as_fd().try_clone_to_owned()?,
            )?)?)
        };
        handle().map_err(CaptureError::of(format!("cannot use the BPF map {name}")))
    }

    /// A second descriptor for a ring or an array of maps.
    pub fn map_fd(&self, name: &str) -> Result<OwnedFd, CaptureError> {
        let Some(Map::RingBuf(data) | Map::ArrayOfMaps(data)) = self.ebpf.map(name) else {
            return Err(missing(name));
        };
        let fd = data.fd().as_fd().try_clone_to_owned();
        fd.map_err(CaptureError::of(format!("cannot use the BPF map {name}")))
    }

    /// Maps an array with `BPF_F_MMAPABLE` into our memory.
    pub fn map_array<T: zerocopy::FromBytes + Sync>(
        &self,
        name: &str,
    ) -> Result<Mapped<T>, CaptureError> {
        let Some(Map::Array(data)) = self.ebpf.map(name) else { return Err(missing(name)) };
        let info =
            data.info().map_err(CaptureError::of(format!("cannot describe the BPF map {name}")))?;
        let size = info.max_entries() as usize * info.value_size() as usize;
        Mapped::new(data.fd().as_fd(), size)
            .map_err(CaptureError::of(format!("cannot map the BPF map {name}")))
    }

    /// Adds up a figure that the kernel keeps for each loaded program, such as `recursion_misses`.
    pub fn statistic(&self, key: &str, wanted: impl Fn(&str) -> bool) -> u64 {
        let of = |program: &ProgramFd| {
            let path = format!("/proc/self/fdinfo/{}", program.as_fd().as_raw_fd());
            fs::read_to_string(path).ok()?.lines().find_map(|line| {
                line.strip_prefix(key)?.strip_prefix(':')?.trim().parse::<u64>().ok()
            })
        };
        let programs = self.ebpf.programs().filter(|(name, _)| wanted(name));
        let loaded = programs.filter_map(|(_, program)| program.fd().ok());
        loaded.chain(&self.unloaded).filter_map(of).sum()
    }
}

/// A program of the object, as one of aya's typed programs.
pub(crate) fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P, CaptureError>
where
    &'a mut P: TryFrom<&'a mut Program>,
{
    ebpf.program_mut(name).and_then(|program| program.try_into().ok()).ok_or_else(|| missing(name))
}

fn unless_loaded(result: Result<(), ProgramError>) -> Result<(), ProgramError> {
    if matches!(result, Err(ProgramError::AlreadyLoaded)) { Ok(()) } else { result }
}

fn missing(name: &str) -> CaptureError {
    CaptureError::Refused(format!("the BPF object has no {name}; rebuild it with cargo xtask bpf"))
}

/// For `map_err`. The verifier's log runs to megabytes, and its reason is in the last lines.
pub(crate) fn load_failure(name: &str) -> impl FnOnce(ProgramError) -> CaptureError {
    let call = format!("the kernel refused the BPF program {name}");
    move |error| match error {
        ProgramError::LoadError { io_error, verifier_log } => {
            let log = verifier_log.to_string();
            let lines: Vec<_> = log.trim_end().lines().collect();
            CaptureError::of(format!(
                "{call} ({})",
                lines[lines.len().saturating_sub(5)..].join(" | ")
            ))(io_error)
        }
        error => CaptureError::of(call)(error),
    }
}
