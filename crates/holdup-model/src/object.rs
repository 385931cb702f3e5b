//! What a thread waits on, and the command line of its process.

use std::fmt;
use std::hash::{Hash, Hasher};

use crate::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ObjectKind {
    File,
    /// A pipe or a FIFO.
    Pipe,
    /// A socket that this side connected, or one without a connection.
    Socket,
    /// A socket that takes new connections.
    Listener,
    /// A connection that this side accepted.
    Client,
    /// A futex whose use is not known. The waiter's stack may show it to be one of the next two.
    Futex,
    Lock,
    Condition,
    Child,
    Thread,
    /// All the other threads of a process whose main thread has exited.
    OtherThreads,
    /// A cgroup whose CPU quota is used up.
    Cgroup,
    /// CPython's global interpreter lock.
    Gil,
}

impl ObjectKind {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Pipe => "pipe",
            Self::Socket | Self::Listener | Self::Client => "socket",
            Self::Futex => "futex",
            Self::Lock => "lock",
            Self::Condition => "condition",
            Self::Child => "child",
            Self::Gil => "gil",
            Self::Cgroup => "cgroup",
            Self::Thread | Self::OtherThreads => "thread",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitObject {
    pub kind: ObjectKind,
    /// Tells apart objects of one name. For a child or a thread it is the id, or 0 for any child.
    pub key: u64,
    /// A path, a peer's address, a variable or an address. It is empty where the key says all.
    pub name: Name,
}

/// The key nearly always decides, and hashing a path at every switch would be slow.
impl Hash for WaitObject {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.key);
    }
}

/// A process's arguments, or the title that it has written over them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CommandLine {
    pub text: Name,
    /// It goes on beyond `text`.
    pub cut: bool,
}

impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.text, if self.cut { " [cut]" } else { "" })
    }
}

impl WaitObject {
    /// Whether it is the descriptor of a timer, or of signals: `timerfd` or `signalfd`.
    pub fn is_anonymous(&self, sort: &str) -> bool {
        self.name.as_str().strip_prefix("anon_inode:[").and_then(|rest| rest.strip_suffix(']'))
            == Some(sort)
    }
}
