//! Whether a process can have clients on a unix socket, which only hooks on system calls follow in full.

use std::fs;
use std::path::PathBuf;

use holdup_model::Pid;
use rustc_hash::{FxHashMap, FxHashSet};

/// A process that has gone has none.
pub fn any_in(pids: &[Pid]) -> bool {
    let mut by_namespace = FxHashMap::default();
    pids.iter().any(|Pid(pid)| {
        let Ok(namespace) = fs::read_link(format!("/proc/{pid}/ns/net")) else { return false };
        let named = by_namespace.entry(namespace).or_insert_with(|| {
            let table = fs::read(format!("/proc/{pid}/net/unix")).unwrap_or_default();
            named_streams(&String::from_utf8_lossy(&table))
        });
        let mut open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        open.any(|entry| fs::read_link(entry.path()).is_ok_and(|file| named.contains(&file)))
    })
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
