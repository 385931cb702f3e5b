//! Whether a process can have clients on a unix socket, which only hooks on system calls follow in full.

use std::collections::hash_map::Entry;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use holdup_model::Pid;
use rustc_hash::{FxHashMap, FxHashSet};

/// A process that has gone has none, and one that cannot be read may have any.
pub fn any_in(pids: &[Pid]) -> bool {
    let mut by_namespace = FxHashMap::default();
    let mut look = |Pid(pid)| -> io::Result<bool> {
        let named = match by_namespace.entry(fs::read_link(format!("/proc/{pid}/ns/net"))?) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let table = fs::read(format!("/proc/{pid}/net/unix"))?;
                new.insert(named_streams(&String::from_utf8_lossy(&table)))
            }
        };
        let mut open = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
        Ok(open.any(|entry| fs::read_link(entry.path()).is_ok_and(|file| named.contains(&file))))
    };
    pids.iter().any(|&pid| look(pid).unwrap_or_else(|error| error.kind() != ErrorKind::NotFound))
}

/// As a descriptor's link has them. An accepted connection has its listener's name.
fn named_streams(table: &str) -> FxHashSet<PathBuf> {
    let link = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, _, _, "0001" | "0005", _, inode, _name, ..] => {
            Some(format!("socket:[{inode}]").into())
        }
        _ => None,
    };
    table.lines().filter_map(link).collect()
}

#[cfg(test)]
mod tests {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

    use super::*;

    #[test]
    fn a_listener_and_its_connections_count_and_a_client_does_not() {
        let own = [Pid(std::process::id())];
        let address = SocketAddr::from_abstract_name(format!("holdup test {}", own[0].0)).unwrap();
        let listener = UnixListener::bind_addr(&address).unwrap();
        assert!(any_in(&own));
        let _client = UnixStream::connect_addr(&address).unwrap();
        let accepted = listener.accept().unwrap();
        drop(listener);
        assert!(any_in(&own));
        drop(accepted);
        assert!(!any_in(&own));
    }
}
