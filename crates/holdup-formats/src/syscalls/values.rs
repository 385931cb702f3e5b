//! A call's raw arguments and captured memory, as values to show.
//!
//! Whatever could not be read is shown as the address that it was at.

use std::net::{Ipv4Addr, Ipv6Addr};

use holdup_model::{Argument, ArgumentValue, Ending, Name, Pointee, Syscall};

use super::constants::set;
use super::signatures::{self, Kind};

const UNNAMED: [&str; 6] = ["arg0", "arg1", "arg2", "arg3", "arg4", "arg5"];

/// Replaces the contents of `out`.
pub fn arguments(call: &Syscall, out: &mut Vec<Argument>) {
    out.clear();
    let Some(signature) = signatures::of(call.id) else {
        let raw = |(name, &value): (&'static str, _)| Argument {
            name: name.into(),
            value: ArgumentValue::Hex(value),
        };
        return out.extend(UNNAMED.into_iter().zip(&call.arguments).map(raw));
    };
    for (index, &(name, kind)) in signature.parameters.iter().enumerate() {
        if let Some(kind) = in_context(signature.name, index, kind, &call.arguments) {
            let value =
                decode(call, index, kind).unwrap_or(ArgumentValue::Hex(call.arguments[index]));
            out.push(Argument { name: name.into(), value });
        }
    }
}

/// Some calls' arguments depend on their others. `None` for one that the kernel ignores.
fn in_context(call: &str, index: usize, kind: Kind, arguments: &[u64; 6]) -> Option<Kind> {
    const CREATES: u64 = 0o20_000_100;
    match (call, index) {
        ("open", 2) | ("openat", 3) => (arguments[index - 1] & CREATES != 0).then_some(kind),
        ("fcntl", 2) => {
            (!matches!(arguments[1] as i32, libc::F_GETFD | libc::F_GETFL)).then_some(kind)
        }
        ("mremap", 4) => (arguments[3] as i32 & libc::MREMAP_FIXED != 0).then_some(kind),
        ("futex", 3..) => match (arguments[1] as i32 & 127, index) {
            (libc::FUTEX_WAIT | libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2, 3) => Some(kind),
            (libc::FUTEX_WAIT_BITSET, 3 | 5)
            | (libc::FUTEX_WAKE_BITSET, 5)
            | (libc::FUTEX_WAIT_REQUEUE_PI, 3 | 4) => Some(kind),
            // These pass a count in the timeout's place.
            (
                libc::FUTEX_REQUEUE
                | libc::FUTEX_CMP_REQUEUE
                | libc::FUTEX_WAKE_OP
                | libc::FUTEX_CMP_REQUEUE_PI,
                _,
            ) => Some(if index == 3 { Kind::Uint } else { kind }),
            _ => None,
        },
        _ => Some(kind),
    }
}

fn words(text: impl Into<Name>) -> Option<ArgumentValue> {
    Some(ArgumentValue::Words(text.into()))
}

fn decode(call: &Syscall, index: usize, kind: Kind) -> Option<ArgumentValue> {
    let raw = call.arguments[index];
    let int = raw as i32;
    let pointees =
        || call.memory.iter().filter(|item| usize::from(item.0) == index).map(|item| &item.1);
    let pieces = || {
        pointees().filter_map(|pointee| {
            if let Pointee::Bytes { bytes, cut } = pointee {
                Some((&bytes[..], *cut))
            } else {
                None
            }
        })
    };
    let word =
        |at: usize| Some(u64::from_le_bytes(*pieces().next()?.0.get(8 * at..)?.first_chunk()?));
    match kind {
        Kind::Int => Some(ArgumentValue::Signed(int.into())),
        Kind::Long => Some(ArgumentValue::Signed(raw as i64)),
        Kind::Uint => Some(ArgumentValue::Unsigned((raw as u32).into())),
        Kind::Ulong => Some(ArgumentValue::Unsigned(raw)),
        Kind::Bits => Some(ArgumentValue::Hex((raw as u32).into())),
        Kind::Hex => None,
        Kind::Folder if int == libc::AT_FDCWD => words("CWD"),
        Kind::Descriptor | Kind::Folder => Some(match pointees().next() {
            Some(Pointee::Path(path)) => ArgumentValue::Descriptor(int, path.clone()),
            _ => ArgumentValue::Signed(int.into()),
        }),
        Kind::String => pieces()
            .next()
            .map(|(bytes, cut)| ArgumentValue::Text { text: Name::from_bytes(bytes), cut }),
        Kind::Strings => pieces().next().map(|_| ArgumentValue::List {
            items: pieces()
                .filter(|piece| !piece.0.is_empty())
                .map(|(bytes, cut)| (Name::from_bytes(bytes), cut))
                .collect(),
            cut: pieces().any(|piece| piece.0.is_empty()),
        }),
        Kind::Buffer(capture) => {
            let (bytes, _) = pieces().next()?;
            let whole = match call.ending {
                Ending::Returned(read) if capture == holdup_model::Capture::BufferOut => {
                    read as u64
                }
                _ => call.arguments[(index + 1) % 6],
            };
            let text = bytes.escape_ascii().to_string().replace("\\\"", "\"").replace("\\'", "'");
            Some(ArgumentValue::Text { text: text.into(), cut: (bytes.len() as u64) < whole })
        }
        Kind::Mode => words(format!("0{:03o}", raw as u16)),
        Kind::Signal => words(signal(raw as u32)),
        Kind::SignalSet => words(signal_set(word(0)?)),
        Kind::SocketOption => match call.arguments[1] as i32 {
            libc::SOL_SOCKET => words(set("socket_option")?.spell((raw as u32).into())),
            libc::SOL_TCP => words(set("tcp_option")?.spell((raw as u32).into())),
            _ => Some(ArgumentValue::Signed(int.into())),
        },
        Kind::Named(set) => words(set.spell((raw as u32).into())),
        Kind::NamedWithin(set) => words(format!("{{ .flags: {} }}", set.spell(word(0)?))),
        Kind::Time(fraction, _) => {
            words(format!("{{ .tv_sec: {}, .{fraction}: {} }}", word(0)? as i64, word(1)? as i64))
        }
        Kind::Limits(_) => {
            let limit = |value: u64| {
                if value == u64::MAX { "INFINITY".to_owned() } else { value.to_string() }
            };
            words(format!("{{ .cur: {}, .max: {} }}", limit(word(0)?), limit(word(1)?)))
        }
        Kind::Address(_) => words(socket_address(pieces().next()?.0)?),
        Kind::TwoDescriptors => words(format!("[{}, {}]", word(0)? as i32, word(0)? >> 32)),
        Kind::WaitStatus if call.ending == Ending::Returned(0) => None,
        Kind::WaitStatus => words(match word(0)? as i32 {
            status if libc::WIFEXITED(status) => format!("[exited {}]", libc::WEXITSTATUS(status)),
            status if libc::WIFSIGNALED(status) => {
                format!("[killed by {}]", signal(libc::WTERMSIG(status) as u32))
            }
            status if libc::WIFSTOPPED(status) => {
                format!("[stopped by {}]", signal(libc::WSTOPSIG(status) as u32))
            }
            _ => "[continued]".to_owned(),
        }),
    }
}

fn signal(number: u32) -> String {
    match (number, set("signal")) {
        (32..=64, _) => format!("SIGRT_{}", number - 32),
        (_, Some(names)) => names.spell(number.into()),
        (_, None) => number.to_string(),
    }
}

/// `~[...]` lists what a nearly full set lacks.
fn signal_set(set: u64) -> String {
    let (mark, set) = if set.count_ones() > 32 { ("~", !set) } else { ("", set) };
    let names: Vec<_> =
        (0..64).filter(|bit| set >> bit & 1 != 0).map(|bit| signal(bit + 1)).collect();
    format!("{mark}[{}]", names.join(" "))
}

fn socket_address(bytes: &[u8]) -> Option<String> {
    let (family, rest) = bytes.split_first_chunk()?;
    let family = u16::from_le_bytes(*family);
    let port = || Some(u16::from_be_bytes(*rest.first_chunk()?));
    let fields = match (i32::from(family), rest) {
        (libc::AF_INET, _) => format!(
            ", port: {}, addr: {}",
            port()?,
            Ipv4Addr::from(*rest.get(2..)?.first_chunk::<4>()?)
        ),
        (libc::AF_INET6, _) => format!(
            ", port: {}, addr: {}",
            port()?,
            Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?)
        ),
        (libc::AF_UNIX, [0, name @ ..]) => format!(", path: @{}", name.escape_ascii()),
        (libc::AF_UNIX, [_, ..]) => format!(", path: {}", Name::from_bytes(rest).as_str()),
        _ => String::new(),
    };
    Some(format!("{{ .family: {}{fields} }}", set("family")?.spell(family.into())))
}

#[cfg(test)]
mod tests {
    use holdup_model::{Nanos, Processor, SyscallId};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4000, ..ProptestConfig::default() })]

        /// A traced program chooses all of these.
        #[test]
        fn any_arguments_and_memory_decode(number in 0..480u32, raw: [u64; 6], bytes in prop::collection::vec(0..12u8, 0..30)) {
            let memory = (0..6).map(|index| (index, Pointee::Bytes { bytes: bytes.clone().into(), cut: false })).collect();
            let id = SyscallId { number, processor: Processor::NATIVE, is_32_bit: false };
            let call = Syscall {
                id, arguments: raw, ending: Ending::Returned(1), duration: Nanos::ZERO, began_before_trace: false,
                restarted: false, memory, blocked: None,
            };
            let mut decoded = Vec::new();
            arguments(&call, &mut decoded);
            let first = signatures::of(id).map_or(Some("arg0"), |signature| signature.parameters.first().map(|p| p.0));
            prop_assert_eq!(decoded.first().map(|argument| &*argument.name), first);
        }
    }
}
