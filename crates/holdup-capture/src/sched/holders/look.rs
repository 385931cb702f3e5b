//! One pass of the kernel's iterators over the threads, or over their descriptors.

use std::net::SocketAddr;

use holdup_model::{Pid, Tid};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use super::wire::{self, FileSight, ThreadSight};
use crate::CaptureError;
use crate::bpf::Object;

const SEE_THREADS: &str = "holders_see_threads";
const SEE_FILES: &str = "holders_see_files";

fn sights<T: FromBytes>(
    object: &mut Object,
    name: &str,
    over: &str,
) -> Result<Vec<T>, CaptureError> {
    object.load_iterator_over(name, over)?;
    let bytes = object.read_iterator(name)?;
    Ok(bytes.chunks_exact(size_of::<T>()).filter_map(|one| T::read_from_bytes(one).ok()).collect())
}

/// Places in a list, by a key that several entries may share.
struct Index<K>(FxHashMap<K, Vec<usize>>);

impl<K: Eq + std::hash::Hash> Index<K> {
    fn of<T>(all: &[T], key: impl Fn(&T) -> Option<K>) -> Self {
        let mut places = FxHashMap::<_, Vec<_>>::default();
        for (place, entry) in all.iter().enumerate() {
            key(entry).into_iter().for_each(|key| places.entry(key).or_default().push(place));
        }
        Self(places)
    }

    fn get<'a, T>(&'a self, all: &'a [T], key: K) -> impl ExactSizeIterator<Item = &'a T> + Clone {
        self.0.get(&key).map_or(&[][..], Vec::as_slice).iter().map(|&place| &all[place])
    }
}

pub struct Threads {
    pub all: Vec<ThreadSight>,
    by_tid: Index<u32>,
    by_own_tid: Index<u32>,
    by_process: Index<u32>,
    by_parent: Index<u32>,
    by_join_address: Index<(u32, u64)>,
}

impl Threads {
    pub fn look(object: &mut Object) -> Result<Self, CaptureError> {
        let all: Vec<ThreadSight> = sights(object, SEE_THREADS, "task")?;
        Ok(Self {
            by_tid: Index::of(&all, |it| Some(it.tid)),
            by_own_tid: Index::of(&all, |it| Some(it.own_tid)),
            by_process: Index::of(&all, |it| Some(it.pid)),
            by_parent: Index::of(&all, |it| Some(it.parent)),
            by_join_address: Index::of(&all, |it| {
                (it.join_address != 0).then_some((it.pid, it.join_address))
            }),
            all,
        })
    }

    pub fn get(&self, tid: Tid) -> Option<&ThreadSight> {
        self.by_tid.get(&self.all, tid.0).next()
    }

    /// Each PID namespace may have one.
    pub fn calling_themselves(&self, tid: u32) -> impl Iterator<Item = &ThreadSight> {
        self.by_own_tid.get(&self.all, tid)
    }

    pub fn of_process(&self, pid: Pid) -> impl ExactSizeIterator<Item = &ThreadSight> {
        self.by_process.get(&self.all, pid.0)
    }

    /// Every thread of each child.
    pub fn below(&self, parent: Pid) -> impl Iterator<Item = &ThreadSight> {
        self.by_parent.get(&self.all, parent.0)
    }

    /// The thread whose end the kernel announces at this address.
    pub fn joined_at(&self, pid: Pid, address: u64) -> Option<&ThreadSight> {
        self.by_join_address.get(&self.all, (pid.0, address)).next()
    }
}

/// What tells one TCP socket from all others: its network namespace, its address and its peer's.
type TcpKey = (u64, SocketAddr, SocketAddr);

pub struct Files {
    all: Vec<FileSight>,
    by_descriptor: Index<(u32, u32)>,
    by_process: Index<u32>,
    by_id: Index<u64>,
    unix_listeners: Index<u64>,
    tcp_listeners: Index<(u64, u16)>,
    connections: Index<TcpKey>,
}

impl Files {
    pub fn look(object: &mut Object) -> Result<Self, CaptureError> {
        let all: Vec<FileSight> = sights(object, SEE_FILES, "task_file")?;
        let listens = |it: &FileSight, kind| it.kind == kind && it.ends.is_listening();
        Ok(Self {
            by_descriptor: Index::of(&all, |it| Some((it.pid, it.fd))),
            by_process: Index::of(&all, |it| Some(it.pid)),
            by_id: Index::of(&all, |it| Some(it.id)),
            unix_listeners: Index::of(&all, |it| listens(it, wire::FILE_UNIX).then_some(it.name)),
            tcp_listeners: Index::of(&all, |it| {
                listens(it, wire::FILE_TCP).then_some((it.namespace, it.ends.own_port))
            }),
            connections: Index::of(&all, |it| {
                (it.kind == wire::FILE_TCP)
                    .then(|| (it.namespace, it.ends.own_address(), it.ends.peer_address()))
            }),
            all,
        })
    }

    pub fn get(&self, pid: Pid, fd: u32) -> Option<&FileSight> {
        self.by_descriptor.get(&self.all, (pid.0, fd)).next()
    }

    pub fn count_in(&self, pid: Pid) -> usize {
        self.by_process.get(&self.all, pid.0).len()
    }

    /// Every descriptor of an inode or a socket.
    pub fn with_id(&self, id: u64) -> impl Iterator<Item = &FileSight> + Clone {
        self.by_id.get(&self.all, id)
    }

    /// The descriptors of the other end of a connection.
    pub fn peers(&self, socket: &FileSight) -> Vec<&FileSight> {
        if socket.kind == wire::FILE_UNIX {
            return self.with_id(socket.peer).collect();
        }
        let mirrored = (socket.namespace, socket.ends.peer_address(), socket.ends.own_address());
        self.connections.get(&self.all, mirrored).collect()
    }

    /// The descriptors of the listener that a client has connected to, if that is on this machine.
    pub fn listeners(&self, client: &FileSight) -> Vec<&FileSight> {
        if client.kind == wire::FILE_UNIX {
            return self.unix_listeners.get(&self.all, client.name).collect();
        }
        let (own, server) = (client.ends.own_address(), client.ends.peer_address());
        let is_local = server.ip().is_loopback() || server.ip() == own.ip();
        let on_port = || self.tcp_listeners.get(&self.all, (client.namespace, server.port()));
        let bound: Vec<_> = on_port().filter(|it| it.ends.own_address() == server).collect();
        if !bound.is_empty() || !is_local {
            return bound;
        }
        // One that is bound to every IPv6 address takes IPv4 too, unless that has its own.
        let on_any = |is_v4| {
            let address = |it: &FileSight| it.ends.own_address().ip();
            on_port()
                .filter(move |it| address(it).is_unspecified() && address(it).is_ipv4() == is_v4)
        };
        let same_family: Vec<_> = on_any(server.is_ipv4()).collect();
        if same_family.is_empty() { on_any(false).collect() } else { same_family }
    }
}
