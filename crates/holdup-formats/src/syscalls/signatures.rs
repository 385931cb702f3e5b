//! The table in `signatures.txt`.

use std::sync::LazyLock;

use holdup_model::{Capture, Processor, SyscallId};
use syscalls::x86_64::Sysno;

use super::constants::{self, Set};

#[derive(Clone, Copy)]
pub enum Kind {
    Int,
    Long,
    Uint,
    Ulong,
    /// Flags that are not decoded, 32 bits wide.
    Bits,
    Hex,
    Descriptor,
    /// A descriptor, or the current folder.
    Folder,
    String,
    Strings,
    Mode,
    Signal,
    SignalSet,
    SocketOption,
    Named(&'static Set),
    /// Flags in the first word of a structure.
    NamedWithin(&'static Set),
    /// With the name of the fraction's field.
    Time(&'static str, Capture),
    Limits(Capture),
    Address(Capture),
    Buffer(Capture),
    TwoDescriptors,
    WaitStatus,
}

impl Kind {
    fn parse(word: &str) -> Option<Self> {
        Some(match word {
            "i" | "pid" | "uid" | "gid" => Self::Int,
            "l" | "offset" => Self::Long,
            "n" => Self::Uint,
            "u" | "count" | "len" | "size" | "vlen" => Self::Ulong,
            "flags" => Self::Bits,
            "x" | "p" | "addr" => Self::Hex,
            "fd" => Self::Descriptor,
            "at" | "dfd" => Self::Folder,
            "s" | "filename" | "pathname" | "path" | "oldname" | "newname" => Self::String,
            "strings" => Self::Strings,
            "mode" => Self::Mode,
            "sig" => Self::Signal,
            "sigset" => Self::SignalSet,
            "sockopt" => Self::SocketOption,
            "timespec" => Self::Time("tv_nsec", Capture::Time),
            "timespec_out" => Self::Time("tv_nsec", Capture::PairOut),
            "timeval" => Self::Time("tv_usec", Capture::Time),
            "limits" => Self::Limits(Capture::Pair),
            "limits_out" => Self::Limits(Capture::PairOut),
            "address" => Self::Address(Capture::Address),
            "address_out" => Self::Address(Capture::AddressOut),
            "in" => Self::Buffer(Capture::Buffer),
            "out" => Self::Buffer(Capture::BufferOut),
            "fds" => Self::TwoDescriptors,
            "status" => Self::WaitStatus,
            "clone_args" => Self::NamedWithin(constants::set("clone")?),
            "open_how" => Self::NamedWithin(constants::set("open")?),
            "which_clock" => Self::Named(constants::set("clock")?),
            set => Self::Named(constants::set(set)?),
        })
    }

    pub fn capture(self) -> Capture {
        match self {
            Self::Descriptor | Self::Folder => Capture::Descriptor,
            Self::String => Capture::String,
            Self::Strings => Capture::Strings,
            Self::SignalSet | Self::NamedWithin(_) => Capture::Word,
            Self::TwoDescriptors | Self::WaitStatus => Capture::WordOut,
            Self::Time(_, capture)
            | Self::Limits(capture)
            | Self::Address(capture)
            | Self::Buffer(capture) => capture,
            _ => Capture::Nothing,
        }
    }
}

pub struct Signature {
    pub name: &'static str,
    pub classes: &'static str,
    pub parameters: Vec<(&'static str, Kind)>,
}

fn parse(line: &'static str) -> Option<(Sysno, Signature)> {
    let mut words = line.split(' ');
    let (name, classes) = (words.next()?, words.next()?);
    let parameter = |word: &'static str| {
        let (name, kind) = word.split_once(':').unwrap_or((word, word));
        Some((name, Kind::parse(kind)?))
    };
    Some((
        name.parse().ok()?,
        Signature { name, classes, parameters: words.map(parameter).collect::<Option<_>>()? },
    ))
}

/// By x86-64's number. arm64 has some of the same calls, and no others.
pub static ALL: LazyLock<Vec<Option<Signature>>> = LazyLock::new(|| {
    let mut all: Vec<_> = (0..=Sysno::last().id()).map(|_| None).collect();
    for (call, signature) in include_str!("signatures.txt").lines().filter_map(parse) {
        all[call.id() as usize] = Some(signature);
    }
    all
});

/// 32-bit calls lay their arguments out differently, and have none.
pub fn of(id: SyscallId) -> Option<&'static Signature> {
    match id.processor {
        _ if id.is_32_bit => None,
        Processor::X86_64 => ALL.get(id.number as usize)?.as_ref(),
        Processor::Arm64 => match super::known_name(id)? {
            "clone" => ARM64_CLONE.as_ref(),
            name => ALL[name.parse::<Sysno>().ok()?.id() as usize].as_ref(),
        },
    }
}

/// Its last two parameters are the other way round.
static ARM64_CLONE: LazyLock<Option<Signature>> = LazyLock::new(|| {
    Some(parse("clone p clone_flags:clone newsp:p parent_tidptr:p tls:p child_tidptr:p")?.1)
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_has_a_signature_that_the_hooks_can_capture() {
        for call in Sysno::iter() {
            let signature = ALL[call.id() as usize]
                .as_ref()
                .unwrap_or_else(|| panic!("{call} has no valid line"));
            let with = |capture| {
                signature
                    .parameters
                    .iter()
                    .filter(|parameter| parameter.1.capture() == capture)
                    .count()
            };
            assert!(
                signature.parameters.len() <= 6
                    && with(Capture::Descriptor) <= 2
                    && with(Capture::Time) <= 1,
                "{call}"
            );
        }
    }
}
