//! What a live command needs from the kernel and the user, and what would supply it.
//!
//! `holdup doctor` lists these, and a live command stops at the first that is not met.

use std::fs;
use std::io::Read;
use std::path::Path;

use rustix::thread::{CapabilitySet, capabilities};

use crate::CaptureError;

/// What `setcap` must grant for everything but tracefs. docs/privileges.md says what each is for.
pub const CAPABILITIES: &str =
    "cap_bpf,cap_perfmon,cap_sys_ptrace,cap_syslog,cap_dac_read_search,cap_checkpoint_restore";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    pub name: &'static str,
    /// One line: what is missing and what would supply it. `None` if it is met.
    pub problem: Option<String>,
}

impl Requirement {
    pub fn new(name: &'static str, met: bool, problem: impl FnOnce() -> String) -> Self {
        Self { name, problem: (!met).then(problem) }
    }

    /// Something that the kernel has only if it was built with `option`.
    pub fn kernel(name: &'static str, met: bool, option: &str) -> Self {
        Self::new(name, met, || {
            format!("this kernel has no {name}; it needs to be built with {option}=y")
        })
    }
}

pub fn check(requirements: &[Requirement]) -> Result<(), CaptureError> {
    requirements
        .iter()
        .find_map(|need| need.problem.clone())
        .map_or(Ok(()), |line| Err(CaptureError::Refused(line)))
}

/// The running kernel's major and minor numbers.
pub(crate) fn version() -> Vec<u32> {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    release.split(['.', '-']).map_while(|number| number.parse().ok()).take(2).collect()
}

/// What every BPF collector needs.
pub fn bpf() -> Vec<Requirement> {
    let exists = |path| Path::new(path).exists();
    let config = KernelConfig::read();
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let own_proc = fs::read_link("/proc/self")
        .is_ok_and(|own| own == Path::new(&std::process::id().to_string()));
    vec![
        Requirement::new("a matching /proc", own_proc, || {
            "/proc does not belong to holdup's PID namespace; mount one that does (unshare --mount-proc)".into()
        }),
        Requirement::kernel(
            "bpf system call",
            exists("/proc/sys/kernel/unprivileged_bpf_disabled"),
            "CONFIG_BPF_SYSCALL",
        ),
        Requirement::kernel(
            "BTF",
            fs::metadata("/sys/kernel/btf/vmlinux").is_ok_and(|btf| btf.len() > 0),
            "CONFIG_DEBUG_INFO_BTF",
        ),
        Requirement::kernel(
            "perf events",
            exists("/proc/sys/kernel/perf_event_paranoid"),
            "CONFIG_PERF_EVENTS",
        ),
        Requirement::kernel("BPF tracing", !config.lacks("CONFIG_BPF_EVENTS"), "CONFIG_BPF_EVENTS"),
        // RHEL 9 calls itself 5.14 and has all that is needed.
        Requirement::new(
            "Linux 5.15",
            version()[..] >= [5, 15][..] || release.contains(".el9"),
            || format!("this kernel is {release}; live tracing needs Linux 5.15 or later"),
        ),
        privilege("CAP_BPF", CapabilitySet::BPF),
        privilege("CAP_PERFMON", CapabilitySet::PERFMON),
    ]
}

/// What lets stacks be whole and named. A trace runs without these, and says what it lacked.
pub fn names() -> Vec<Requirement> {
    vec![
        privilege("CAP_SYS_PTRACE", CapabilitySet::SYS_PTRACE),
        privilege("CAP_DAC_READ_SEARCH", CapabilitySet::DAC_READ_SEARCH),
        privilege("CAP_CHECKPOINT_RESTORE", CapabilitySet::CHECKPOINT_RESTORE),
        kernel_addresses(),
    ]
}

pub(crate) fn kernel_addresses() -> Requirement {
    let mut start = Vec::new();
    let _ = fs::File::open("/proc/kallsyms")
        .and_then(|file| file.take(64 << 10).read_to_end(&mut start));
    let visible = start.split(|&byte| byte == b'\n').any(|line| line.starts_with(b"ffff"));
    Requirement::new("kernel symbols", visible, || {
        match start.is_empty() {
        true => "this kernel has no /proc/kallsyms; it needs to be built with CONFIG_KALLSYMS=y".into(),
        false => "/proc/kallsyms hides its addresses; that takes CAP_SYSLOG, and kernel.kptr_restrict below 2".into(),
    }
    })
}

fn privilege(name: &'static str, capability: CapabilitySet) -> Requirement {
    let effective = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let implied = [CapabilitySet::BPF, CapabilitySet::PERFMON, CapabilitySet::CHECKPOINT_RESTORE]
        .contains(&capability);
    let held =
        effective.contains(capability) || implied && effective.contains(CapabilitySet::SYS_ADMIN);
    // A user namespace's capabilities do not count for tracing.
    let map = fs::read_to_string("/proc/self/uid_map");
    let confined =
        implied && map.is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]));
    Requirement::new(name, held && !confined, || {
        let program = quoted(&std::env::current_exe().unwrap_or_default().to_string_lossy());
        let arguments: String = std::env::args_os()
            .skip(1)
            .map(|word| format!(" {}", quoted(&word.to_string_lossy())))
            .collect();
        match confined || rustix::process::geteuid().is_root() {
            true => format!(
                "{name} is missing, even for root here; grant it to this container or service, outside any user namespace"
            ),
            false => format!(
                "{name} is missing; run: sudo {program}{arguments}  or once: sudo setcap {CAPABILITIES}+ep {program}"
            ),
        }
    })
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.to_owned(), Into::into)
}

/// The running kernel's build options, where it publishes them.
pub struct KernelConfig(Option<String>);

impl KernelConfig {
    pub fn read() -> Self {
        let packed = || {
            std::io::read_to_string(flate2::read::GzDecoder::new(fs::File::open(
                "/proc/config.gz",
            )?))
        };
        let installed = || {
            fs::read_to_string(format!(
                "/boot/config-{}",
                rustix::system::uname().release().to_string_lossy()
            ))
        };
        Self(packed().or_else(|_| installed()).ok())
    }

    /// True only if the options are known and this one is off.
    pub fn lacks(&self, option: &str) -> bool {
        let is_set =
            |line: &str| line.strip_prefix(option).is_some_and(|rest| rest.starts_with('='));
        self.0.as_ref().is_some_and(|text| !text.lines().any(is_set))
    }
}
