//! What the stream has said about each thread.
//!
//! Each record says who is traced and what they are called. An event says so only when that changes.

use holdup_model::{Nanos, Pid, Tid, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};

use super::wire::Who;

/// An untraced thread's death is not seen. So its name is given again after this long, and those
/// who keep names can forget the older ones.
const NAME_LIFE: Nanos = Nanos::from_millis(1_000);

#[derive(Default)]
pub struct Known {
    name: Option<(u32, [u8; 16])>,
    named: Timestamp,
    pub traced: bool,
    /// The futex that a thread which joins this one waits on.
    pub join_address: u64,
    /// It is a main thread that has exited, and it stands for its process while that lives.
    pub outlived: bool,
}

#[derive(Default)]
pub struct Threads {
    pub known: FxHashMap<Tid, Known>,
    /// The futexes that threads were found waiting on, until they next leave a CPU.
    pub found_on_futex: FxHashMap<Tid, (Pid, u64)>,
    swept: Timestamp,
}

/// What the stream has yet to say about a thread.
pub struct News {
    pub name: bool,
    pub traced: bool,
}

impl Threads {
    /// The processes of the traced threads that are alive.
    pub fn traced_processes(&self) -> FxHashSet<Pid> {
        let traced = self.known.values().filter(|known| known.traced);
        traced.filter_map(|known| Some(Pid(known.name?.0))).collect()
    }

    pub fn meet(&mut self, who: &Who, now: Timestamp) -> News {
        if now - self.swept > NAME_LIFE {
            self.swept = now;
            self.known.retain(|_, known| known.traced || now - known.named < NAME_LIFE);
        }
        let known = self.known.entry(Tid(who.tid)).or_default();
        let traced = who.traced != 0 && !std::mem::replace(&mut known.traced, true);
        let is_stale = !known.traced && now - known.named > NAME_LIFE;
        let is_renamed = known.name.replace((who.pid, who.comm)) != Some((who.pid, who.comm));
        let name = is_renamed && who.takes_over == 0 || is_stale || traced;
        if name {
            known.named = now;
        }
        News { name, traced }
    }
}
