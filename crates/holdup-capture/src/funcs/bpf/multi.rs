//! Many uprobes on one link, which Linux 6.6 added and aya lacks.
//!
//! Taking a probe out waits for every CPU. A link does that once for all its probes, and its hits
//! skip the perf layer. Its program must be loaded for that use, so it is linked here a second time,
//! against the maps that the object already has.

use std::error::Error;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use aya::maps::Map;
use aya_obj::generated::bpf_attach_type::BPF_TRACE_UPROBE_MULTI;
use aya_obj::generated::bpf_prog_type::BPF_PROG_TYPE_KPROBE;
use aya_obj::generated::{BPF_F_UPROBE_MULTI_RETURN, bpf_cmd};

use crate::bpf::{Object, create};

/// `r0 = 0; exit`
const DO_NOTHING: [u64; 2] = [0xb7, 0x95];

type Failure = Box<dyn Error + Send + Sync>;

/// `T` is an instruction. The types and the table of functions let the verifier check each by itself.
fn load_code<T>(code: &[T], types: Option<(&OwnedFd, &aya_obj::Function)>) -> io::Result<OwnedFd> {
    create(bpf_cmd::BPF_PROG_LOAD, |attributes| {
        // SAFETY: every member of the union is plain numbers.
        let load = unsafe { &mut attributes.__bindgen_anon_3 };
        (load.prog_type, load.expected_attach_type) =
            (BPF_PROG_TYPE_KPROBE as u32, BPF_TRACE_UPROBE_MULTI as u32);
        (load.insns, load.insn_cnt) = (code.as_ptr() as u64, code.len() as u32);
        load.license = c"Dual MIT/GPL".as_ptr() as u64;
        if let Some((btf, function)) = types {
            let table = &function.func_info.func_info;
            (load.func_info, load.func_info_cnt) = (table.as_ptr() as u64, table.len() as u32);
            (load.prog_btf_fd, load.func_info_rec_size) =
                (btf.as_raw_fd() as u32, function.func_info_rec_size as u32);
        }
    })
}

/// One cookie for each offset. A `pid` of 0 is every process.
pub(super) fn link(
    program: &OwnedFd,
    path: &CStr,
    offsets: &[u64],
    cookies: &[u64],
    pid: u32,
    on_return: bool,
) -> io::Result<OwnedFd> {
    assert_eq!(offsets.len(), cookies.len());
    create(bpf_cmd::BPF_LINK_CREATE, |attributes| {
        // SAFETY: every member of the unions is plain numbers.
        let probes = unsafe { &mut attributes.link_create.__bindgen_anon_3.uprobe_multi };

        (probes.path, probes.pid) = (path.as_ptr() as u64, pid);
        (probes.offsets, probes.cookies, probes.cnt) =
            (offsets.as_ptr() as u64, cookies.as_ptr() as u64, offsets.len() as u32);
        probes.flags = if on_return { BPF_F_UPROBE_MULTI_RETURN } else { 0 };
        attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        attributes.link_create.attach_type = BPF_TRACE_UPROBE_MULTI as u32;
    })
}

/// Whether the kernel has such links, and lets one follow all the threads of a process.
///
/// A folder is no file to probe, so neither try places anything. The change that mended the
/// process filter (Linux 6.10) also made a negative pid invalid.
pub(super) fn is_supported() -> bool {
    let Ok(program) = load_code(&DO_NOTHING, None) else { return false };
    let error =
        |pid| link(&program, c"/", &[0], &[0], pid, false).err().and_then(|e| e.raw_os_error());
    error(0) == Some(libc::EBADF) && error(u32::MAX) == Some(libc::EINVAL)
}

pub(super) fn load(
    object: &Object,
    names: impl Iterator<Item = impl AsRef<str>>,
) -> Result<Vec<OwnedFd>, Failure> {
    let mut parsed = aya_obj::Object::parse(&object.bytes)?;
    let features = aya::features().btf().ok_or("the kernel takes no BTF")?;
    let types = parsed.fixup_and_sanitize_btf(features)?.ok_or("the object has no BTF")?.to_bytes();
    let btf = create(bpf_cmd::BPF_BTF_LOAD, |attributes| {
        attributes.__bindgen_anon_7.btf = types.as_ptr() as u64;
        attributes.__bindgen_anon_7.btf_size = types.len() as u32;
    })?;
    parsed.relocate_btf(&object.types)?;
    let (maps, code) =
        (std::mem::take(&mut parsed.maps), parsed.functions.keys().map(|key| key.0).collect());
    let descriptor = |name: &str| match object.ebpf.map(name)? {
        Map::Array(map)
        | Map::PerCpuArray(map)
        | Map::HashMap(map)
        | Map::LruHashMap(map)
        | Map::PerCpuHashMap(map)
        | Map::RingBuf(map)
        | Map::ArrayOfMaps(map)
        | Map::Unsupported(map) => Some(map.fd().as_fd().as_raw_fd()),
        _ => None,
    };
    parsed.relocate_maps(
        maps.iter().filter_map(|(name, map)| Some((name.as_str(), descriptor(name)?, map))),
        &code,
    )?;
    parsed.relocate_calls(&code)?;
    let load = |name: &str| -> Result<_, Failure> {
        let function = &parsed.functions
            [&parsed.programs.get(name).ok_or("a missing program")?.function_key()];
        Ok(load_code(&function.instructions, Some((&btf, function)))?)
    };
    names.map(|name| load(name.as_ref())).collect()
}
