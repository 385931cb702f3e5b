//! System calls: their names, their arguments, and what those mean.

mod constants;
mod selection;
mod signatures;
mod values;

use std::borrow::Cow;

use holdup_model::{Capture, Processor, SyscallId};
use syscalls::{Errno, aarch64, arm, x86, x86_64};

pub use self::selection::{Selection, UnknownCall};
pub use self::values::arguments;

/// `syscall_600` for a number that has no name here.
pub fn name(id: SyscallId) -> Cow<'static, str> {
    known_name(id).map_or_else(|| format!("syscall_{}", id.number).into(), Cow::Borrowed)
}

fn known_name(id: SyscallId) -> Option<&'static str> {
    let number = id.number as usize;
    Some(match (id.processor, id.is_32_bit) {
        (Processor::X86_64, false) => x86_64::Sysno::new(number)?.name(),
        (Processor::X86_64, true) => x86::Sysno::new(number)?.name(),
        (Processor::Arm64, false) => match aarch64::Sysno::new(number)?.name() {
            // This is what the kernel's tracepoints and strace call it.
            "fstatat" => "newfstatat",
            name => name,
        },
        (Processor::Arm64, true) => arm::Sysno::new(number)?.name(),
    })
}

/// An error's name and what it means.
pub fn error(errno: u16) -> (Cow<'static, str>, &'static str) {
    let errno = Errno::new(errno.into());
    (
        errno.name().map_or_else(|| format!("E{}", errno.into_raw()).into(), Cow::Borrowed),
        errno.description().unwrap_or("Unknown error"),
    )
}

/// What a hook must read for `arguments` to decode the call.
pub fn captures(id: SyscallId) -> [Capture; 6] {
    let parameters = signatures::of(id).map_or(&[][..], |signature| &signature.parameters);
    std::array::from_fn(|index| {
        parameters.get(index).map_or(Capture::Nothing, |parameter| parameter.1.capture())
    })
}

pub fn returns_address(id: SyscallId) -> bool {
    matches!(&*name(id), "mmap" | "mmap2" | "mremap" | "brk" | "shmat" | "map_shadow_stack")
}
