//! Placing probes in a file.

use std::ffi::CString;
use std::fs::File;
use std::num::NonZeroU32;
use std::os::fd::{AsRawFd, OwnedFd};

use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};
use holdup_model::{Pid, Tid};

use super::links::Links;
use super::multi;
use crate::CaptureError;
use crate::bpf::{Object, load_failure, program};

struct Hook {
    name: String,
    is_on_return: bool,
}

pub(super) struct Uprobes {
    /// Each point gets them all. A return hook comes first, so that no entry is ever seen without it.
    hooks: Vec<Hook>,
    /// The programs for links that hold many probes, if the kernel has those.
    together: Option<Vec<OwnedFd>>,
    has_loaded_single: bool,
}

/// The process that probes are placed for, and the thread that the kernel ties them to.
#[derive(Clone, Copy)]
pub(super) struct Anchor {
    pub pid: Pid,
    pub tid: Tid,
}

impl Uprobes {
    pub fn load(
        object: &mut Object,
        variant: &str,
        return_probes: bool,
    ) -> Result<Self, CaptureError> {
        let hooks = match return_probes {
            true => vec![
                Hook { name: format!("funcs_user_return{variant}"), is_on_return: true },
                Hook { name: "funcs_user_entry".into(), is_on_return: false },
            ],
            false => vec![Hook { name: format!("funcs_user_site{variant}"), is_on_return: false }],
        };
        let names = hooks.iter().map(|hook| &hook.name);
        let together = multi::is_supported().then(|| multi::load(object, names));
        let together =
            together.transpose().map_err(CaptureError::of("cannot load the uprobes' programs"))?;
        Ok(Self { hooks, together, has_loaded_single: false })
    }

    /// A link with many probes takes only a main thread, but goes on working when that has exited.
    pub fn outlive(&self, anchor: Anchor) -> bool {
        self.together.is_some() && anchor.tid.0 == anchor.pid.0
    }

    /// Each point is a file offset and the low half of its cookie. Without an anchor, all processes are probed.
    pub fn place(
        &mut self,
        object: &mut Object,
        file: &File,
        points: &[(u64, u32)],
        anchor: Option<Anchor>,
    ) -> Result<Links, CaptureError> {
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let (pid, tid) = anchor.map_or((0, 0), |anchor| (anchor.pid.0, anchor.tid.0));
        let points =
            points.iter().map(|&(offset, id)| (offset, u64::from(pid) << 32 | u64::from(id)));
        let mut links = Links::default();
        if let Some(programs) = self.together.as_ref().filter(|_| tid == pid) {
            let (offsets, cookies): (Vec<_>, Vec<_>) = points.unzip();
            let path = CString::new(path).unwrap_or_default();
            for (program, hook) in programs.iter().zip(&self.hooks) {
                let link = multi::link(program, &path, &offsets, &cookies, pid, hook.is_on_return);
                links.push(link.map_err(CaptureError::of("BPF_LINK_CREATE"))?);
            }
            return Ok(links);
        }
        self.load_single(object)?;
        let scope = NonZeroU32::new(tid).map_or(UProbeScope::AllProcesses, UProbeScope::OneProcess);
        for Hook { name, .. } in &self.hooks {
            let hook: &mut UProbe = program(&mut object.ebpf, name)?;
            for (offset, cookie) in points.clone() {
                let point = UProbeAttachPoint { location: offset.into(), cookie: Some(cookie) };
                let link = hook.attach(point, &path, scope).and_then(|link| hook.take_link(link));
                links.push(link.map_err(CaptureError::of(format!("at offset {offset:#x}")))?);
            }
        }
        Ok(links)
    }

    fn load_single(&mut self, object: &mut Object) -> Result<(), CaptureError> {
        if !self.has_loaded_single {
            for Hook { name, .. } in &self.hooks {
                program::<UProbe>(&mut object.ebpf, name)?.load().map_err(load_failure(name))?;
            }
            self.has_loaded_single = true;
        }
        Ok(())
    }
}
