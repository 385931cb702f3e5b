//! What a number in `prev_state` means. Linux 4.14 renumbered the states.
//!
//! | Number | Before 4.14 | Since |
//! |---|---|---|
//! | 16, 32 | Never reported | Dead |
//! | 64 | Dead | Parked |
//! | 128 | Only beside another bit: killable | Idle |
//! | 256 | Waking, which is rare | Preempted |
//! | 512 | Preempted until 3.8, then parked | Never |
//! | 1024, 2048, 4096 | Preempted, each in its years. 1026 is idle. | Never |

use holdup_model::TaskState;

/// What the numbers so far have shown about the kernel.
#[derive(Clone, Copy, Debug, Default)]
pub struct Numbering {
    is_old: Option<bool>,
    has_bit_above_512: bool,
}

impl Numbering {
    pub fn learn(&mut self, number: i64) {
        match number {
            16 | 32 | 128 => self.is_old = Some(false),
            256 => self.is_old = self.is_old.or(Some(false)),
            129.. => self.is_old = self.is_old.or(Some(true)),
            _ => {}
        }
        self.has_bit_above_512 |= number >= 1024;
    }

    /// Whether the number's meaning is a guess.
    pub fn is_in_doubt(self, number: i64) -> bool {
        number == 64 && self.is_old.is_none()
    }

    pub fn state(self, number: i64) -> TaskState {
        match number {
            // Threads exit far more often than they are parked.
            64 if self.is_old != Some(false) => TaskState::Dead,
            512 if self.has_bit_above_512 => TaskState::Idle,
            64 | 128 | 0x402 => TaskState::Idle,
            bits if bits & 1 != 0 => TaskState::Sleeping,
            bits if bits & 2 != 0 => TaskState::Uninterruptible,
            bits if bits & 12 != 0 => TaskState::Stopped,
            bits if bits & 48 != 0 => TaskState::Dead,
            _ => TaskState::Runnable,
        }
    }
}
