//! The processors whose programs and traces holdup understands. A file may come from either.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Processor {
    #[default]
    X86_64,
    Arm64,
}

impl Processor {
    /// The one that holdup runs on.
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::X86_64 };

    /// From the name that `uname -m` gives.
    pub fn named(machine: &str) -> Option<Self> {
        match machine {
            "x86_64" => Some(Self::X86_64),
            "aarch64" | "arm64" => Some(Self::Arm64),
            _ => None,
        }
    }
}
