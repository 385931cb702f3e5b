//! Whether a line that was not understood may have been one of a stack's frames.
//!
//! It may if frames follow it, or if it comes straight after them. Past an empty line it is prose.

/// Follows the lines of one stack.
#[derive(Clone, Copy, Default)]
pub struct StackEnd {
    after_blank: bool,
    /// Some line since the last frame was not understood.
    has_unread: bool,
    is_cut: bool,
}

impl StackEnd {
    pub fn blank_line(&mut self) {
        self.after_blank = true;
    }

    pub fn unread_line(&mut self) {
        self.has_unread = true;
        self.is_cut |= !self.after_blank;
    }

    /// Takes note of a frame, and says whether others may be missing before it.
    pub fn frame_follows_gap(&mut self) -> bool {
        std::mem::take(self).has_unread
    }

    pub fn is_after_blank(self) -> bool {
        self.after_blank
    }

    /// Whether frames may be missing after the last.
    pub fn is_cut(self) -> bool {
        self.is_cut
    }
}
