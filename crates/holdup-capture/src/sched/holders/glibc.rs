//! The owner of a lock, from the words around its futex as glibc 2.25 and later lay them out.
//!
//! Any memory can happen to look like this. So a reading is only as good as its `Evidence` says.

use holdup_model::Evidence;

/// Of a robust or PI futex's word.
const TID_BITS: u32 = 0x3fff_ffff;
const HAS_WAITERS: u32 = 1 << 31;
/// An ordinary mutex's word while somebody waits.
const CONTENDED: u32 = 2;

const KIND_ROBUST: u32 = 16;
const KIND_CEILING: u32 = 64;
/// The type, the three protocols, sharing, and two bits for lock elision.
const KIND_BITS: u32 = 0x3f3;
const CEILING_SHIFT: u32 = 19;
/// A robust mutex's owner field after its last owner died, until it is made consistent.
const INCONSISTENT: u32 = 0x7fff_ffff;

const WRITE_PHASE_AND_LOCKED: u32 = 3;
const READERS_SHIFT: u32 = 3;

#[derive(Debug, PartialEq, Eq)]
pub enum Owner {
    /// By its id in its own PID namespace.
    Thread(u32),
    Readers(u32),
    /// It is between two owners.
    Nobody,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Lock {
    pub address: u64,
    pub owner: Owner,
    pub evidence: Evidence,
}

/// A sleeper in the futex call. `read` gives seven words from an address on.
pub struct FutexWait<F> {
    pub address: u64,
    pub operation: i32,
    pub expected: u32,
    pub has_timeout: bool,
    pub read: F,
}

fn thread(tid: u32) -> Owner {
    if tid == 0 { Owner::Nobody } else { Owner::Thread(tid) }
}

impl<F: FnMut(u64) -> Option<[u32; 7]>> FutexWait<F> {
    pub fn lock(&mut self) -> Option<Lock> {
        match self.operation & libc::FUTEX_CMD_MASK {
            libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 => {
                let owner = thread((self.read)(self.address)?[0] & TID_BITS);
                Some(Lock { address: self.address, owner, evidence: Evidence::Certain })
            }
            libc::FUTEX_WAIT => self.mutex(),
            // A mutex uses this only for a timeout. Rust's always does, and also waits on a 2.
            libc::FUTEX_WAIT_BITSET if self.has_timeout => {
                self.mutex().filter(|lock| lock.owner != Owner::Nobody).or_else(|| self.rwlock())
            }
            libc::FUTEX_WAIT_BITSET => self.robust_mutex().or_else(|| self.rwlock()),
            _ => None,
        }
    }

    fn robust_mutex(&mut self) -> Option<Lock> {
        self.mutex().filter(|lock| lock.evidence == Evidence::Certain)
    }

    fn mutex(&mut self) -> Option<Lock> {
        let [word, _count, owner, users, kind, ..] = (self.read)(self.address)?;
        if kind & !KIND_BITS != 0 || !self.address.is_multiple_of(8) {
            return None;
        }
        // glibc takes these two sorts in a function that has no symbol, so they must prove themselves.
        let (owner, evidence) = if kind & KIND_ROBUST != 0 {
            let tid = word & TID_BITS;
            let agrees = self.expected & HAS_WAITERS != 0 && [tid, INCONSISTENT].contains(&owner);
            (agrees && tid != 0).then_some((tid, Evidence::Certain))?
        } else if kind & KIND_CEILING != 0 {
            let (ceiling, state) = (word >> CEILING_SHIFT, word % (1 << CEILING_SHIFT));
            let agrees = word == self.expected && state == CONTENDED && (1..100).contains(&ceiling);
            (agrees && users > 0).then_some((owner, Evidence::Certain))?
        } else {
            let agrees = self.expected == CONTENDED && word <= CONTENDED && owner <= TID_BITS;
            agrees.then_some((owner, Evidence::GlibcMutex))?
        };
        Some(Lock { address: self.address, owner: thread(owner), evidence })
    }

    /// It has three futexes: the readers' count, the phase, and the writers' turn.
    fn rwlock(&mut self) -> Option<Lock> {
        let offset = match (self.address % 8, self.expected) {
            (4, 3) => 12,
            (0, 2 | 3) => 8,
            (0, 4..) => 0,
            _ => return None,
        };
        let address = self.address.checked_sub(offset)?;
        let [state, .., writer] = (self.read)(address)?;
        let owner = match state >> READERS_SHIFT {
            _ if state & WRITE_PHASE_AND_LOCKED == WRITE_PHASE_AND_LOCKED => thread(writer),
            0 => Owner::Nobody,
            readers => Owner::Readers(readers),
        };
        Some(Lock { address, owner, evidence: Evidence::GlibcRwlock })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The memory starts at 0x1000, and the futex is `offset` into it.
    fn owner(
        operation: i32,
        offset: u64,
        expected: u32,
        memory: &[u32],
    ) -> Option<(Owner, Evidence)> {
        let read = |address: u64| {
            let first = address.checked_sub(0x1000)? as usize / 4;
            Some(std::array::from_fn(|index| memory.get(first + index).copied().unwrap_or(0)))
        };
        let address = 0x1000 + offset;
        let lock = FutexWait { address, operation, expected, has_timeout: false, read }.lock()?;
        assert_eq!(lock.address, 0x1000);
        Some((lock.owner, lock.evidence))
    }

    #[test]
    fn only_fields_that_agree_are_certain() {
        use libc::{FUTEX_WAIT as WAIT, FUTEX_WAIT_BITSET as BITSET};
        let waited = HAS_WAITERS | 77;
        assert_eq!(owner(WAIT, 0, 2, &[2, 0, 77, 1, 0]), Some((thread(77), Evidence::GlibcMutex)));
        assert_eq!(
            owner(WAIT, 0, waited, &[waited, 1, 77, 1, 16]),
            Some((thread(77), Evidence::Certain))
        );
        assert_eq!(owner(WAIT, 0, waited, &[waited, 1, 78, 1, 16]), None);
        // musl's word holds 16, which is no thread.
        assert_eq!(owner(WAIT, 4, HAS_WAITERS | 16, &[0, HAS_WAITERS | 16, 1]), None);
        assert_eq!(
            owner(BITSET, 12, 3, &[3, 0, 1, 3, 0, 0, 77]),
            Some((thread(77), Evidence::GlibcRwlock))
        );
        assert_eq!(
            owner(BITSET, 8, 2, &[2 << 3 | 2, 0, 2, 1]),
            Some((Owner::Readers(2), Evidence::GlibcRwlock))
        );
    }
}
