//! What every text reader needs: lines, however they were saved or pasted, and a cursor over one.

mod cursor;
mod lines;
mod pasted;
mod stack_end;

pub use cursor::{Cursor, is_word};
pub use lines::{Unread, for_each_line};
pub use pasted::unquote;
pub(crate) use stack_end::StackEnd;
