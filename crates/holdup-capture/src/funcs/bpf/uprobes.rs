//! Placing pairs of entry and return probes in a file.

use std::ffi::CString;
use std::fs::File;
use std::num::NonZeroU32;
use std::os::fd::{AsRawFd, OwnedFd};

use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};
use holdup_model::Pid;

use super::links::Links;
use super::multi;
use crate::CaptureError;
use crate::bpf::{Object, load_failure, program};

/// The return hook comes first, so that no entry is ever seen without it.
pub(super) enum Uprobes {
    Together([OwnedFd; 2]),
    OneByOne([String; 2]),
}

impl Uprobes {
    pub fn load(object: &mut Object, variant: &str) -> Result<Self, CaptureError> {
        let names = [format!("funcs_user_return{variant}"), "funcs_user_entry".into()];
        if multi::is_supported() {
            let programs = multi::load(super::object(), object, &names);
            return programs
                .map(Self::Together)
                .map_err(CaptureError::of("cannot load the uprobes' programs"));
        }
        for name in &names {
            program::<UProbe>(&mut object.ebpf, name)?.load().map_err(load_failure(name))?;
        }
        Ok(Self::OneByOne(names))
    }

    /// Each point is a file offset and a function's id. Without a process, all are probed.
    pub fn place(
        &self,
        object: &mut Object,
        file: &File,
        points: &[(u64, u32)],
        process: Option<Pid>,
    ) -> Result<Links, CaptureError> {
        let (path, pid) =
            (format!("/proc/self/fd/{}", file.as_raw_fd()), process.map_or(0, |pid| pid.0));
        let points =
            points.iter().map(|&(offset, id)| (offset, u64::from(pid) << 32 | u64::from(id)));
        let mut links = Links::default();
        match self {
            Self::Together(programs) => {
                let (offsets, cookies): (Vec<_>, Vec<_>) = points.unzip();
                let path = CString::new(path).unwrap_or_default();
                for (hook, on_return) in programs.iter().zip([true, false]) {
                    let link = multi::link(hook, &path, &offsets, &cookies, pid, on_return);
                    links.push(link.map_err(CaptureError::of("BPF_LINK_CREATE"))?);
                }
            }
            Self::OneByOne(names) => {
                let scope =
                    NonZeroU32::new(pid).map_or(UProbeScope::AllProcesses, UProbeScope::OneProcess);
                for name in names {
                    let hook: &mut UProbe = program(&mut object.ebpf, name)?;
                    for (offset, cookie) in points.clone() {
                        let point =
                            UProbeAttachPoint { location: offset.into(), cookie: Some(cookie) };
                        let link =
                            hook.attach(point, &path, scope).and_then(|link| hook.take_link(link));
                        links.push(
                            link.map_err(CaptureError::of(format!("at offset {offset:#x}")))?,
                        );
                    }
                }
            }
        }
        Ok(links)
    }
}
