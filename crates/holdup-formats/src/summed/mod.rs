//! Stacks that another tool has summed already: folded stacks, and the blocks that bcc prints.

mod bcc;
mod folded;
#[cfg(test)]
mod tests;

use std::io::BufRead;

use holdup_model::{
    FileNote, FrameRole, Gap, Location, Loss, Name, Profile, Space, StackId, Stacks, Tid, Unit,
    Waker, WeightedStack,
};
use rustc_hash::FxHashMap;

use crate::text::{Unread, for_each_line, unquote};
use crate::{ReadError, Weights};

/// Where a thread enters the kernel. Text without a `-` between the two sides has no other sign.
const KERNEL_ENTRIES: [FrameRole; 2] = [FrameRole::ThreadEntry, FrameRole::IrqEntry];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Folded,
    Bcc,
}

impl Layout {
    /// Neither has a header, so it takes records that could be nothing else.
    pub(crate) fn of(head: &[u8]) -> Option<Self> {
        [Self::Bcc, Self::Folded].into_iter().find(|&layout| {
            let mut stacks = Stacks::default();
            let mut sums = Sums::new(&mut stacks);
            sums.read(layout, &mut &*head).is_ok() && sums.is_convincing
        })
    }
}

/// A thread and its frames, outermost first.
#[derive(Default)]
struct Side<'a> {
    comm: &'a [u8],
    tid: Option<Tid>,
    frames: Vec<&'a [u8]>,
}

type Key = (Name, Option<Tid>, StackId, Option<Waker>);

/// Adds up equal records, from any number of files.
pub struct Sums<'a> {
    stacks: &'a mut Stacks,
    /// Each row's place in the order of first appearance, and its value.
    sums: FxHashMap<Key, (usize, u64)>,
    /// Some record shows that the values are bcc's microseconds.
    is_time: bool,
    is_convincing: bool,
    unread: Unread,
    loss: Loss,
}

impl<'a> Sums<'a> {
    pub fn new(stacks: &'a mut Stacks) -> Self {
        let (sums, unread, loss) = Default::default();
        Self { stacks, sums, is_time: false, is_convincing: false, unread, loss }
    }

    pub fn read(&mut self, layout: Layout, input: &mut dyn BufRead) -> Result<(), ReadError> {
        let (mut number, mut block) = (0, bcc::Block::default());
        let cut = for_each_line(input, |line| {
            number += 1;
            let line = unquote(line);
            if !line.is_empty() && !self.is_chatter(line.trim_ascii_start()) {
                match layout {
                    Layout::Folded => folded::line(number, line.trim_ascii_start(), self),
                    Layout::Bcc => block.line(number, line, self),
                }
            }
        })?;
        block.abandon(usize::MAX, self);
        self.loss.merge(cut);
        Ok(())
    }

    /// What the tools print around their stacks.
    fn is_chatter(&mut self, line: &[u8]) -> bool {
        let text = String::from_utf8_lossy(&line[..line.len().min(200)]);
        if text.starts_with("WARNING: ") && text.contains("stack traces") {
            self.loss.note(FileNote::ToolWarning { said: Name::from(&text[9..]) });
        } else if text.starts_with("[...") {
            self.loss.note(FileNote::LinesElided);
        } else {
            // A thread may have such a name too.
            return !line.contains(&b';')
                && ["Tracing ", "Sampling ", "^C", "Detaching", "```"]
                    .iter()
                    .any(|start| text.starts_with(start));
        }
        true
    }

    fn add(&mut self, sleeper: &Side<'_>, waker: Option<&Side<'_>>, value: u64) {
        let name =
            |comm: &[u8]| Name::from_bytes(if comm.is_empty() { b"[unknown]" } else { comm });
        let waker = waker.map(|side| Waker {
            comm: name(side.comm),
            tid: side.tid,
            stack: self.stack(side),
        });
        self.is_time |= waker.is_some();
        let (key, place) =
            ((name(sleeper.comm), sleeper.tid, self.stack(sleeper), waker), self.sums.len());
        let sum = self.sums.entry(key).or_insert((place, 0));
        sum.1 = sum.1.saturating_add(value);
    }

    fn stack(&mut self, side: &Side<'_>) -> StackId {
        let is_mark = |frame: &[u8]| matches!(frame, b"-" | b"--");
        let mut space = Space::User;
        let locations = side.frames.iter().filter_map(|&frame| {
            let plain = frame.strip_suffix(b"_[k]").unwrap_or(frame);
            if is_mark(frame)
                || plain != frame
                || KERNEL_ENTRIES.iter().any(|entry| entry.has(frame))
            {
                space = Space::Kernel;
            }
            let gap = [Gap::Cut, Gap::Broken, Gap::Lost]
                .into_iter()
                .find(|gap| gap.label().as_bytes() == frame);
            let gap = gap.or(frame.starts_with(b"[Missed ").then_some(Gap::Lost));
            let named = || Location::named(space, Name::from_bytes(plain));
            (!is_mark(frame)).then(|| gap.map_or_else(named, |gap| Location::gap(space, gap)))
        });
        self.stacks.add(locations)
    }

    pub fn finish(mut self) -> (Weights, Loss) {
        self.unread.report(&mut self.loss);
        let mut sums: Vec<_> = self.sums.into_iter().collect();
        sums.sort_by_key(|(_, (place, value))| (*value, *place));
        let total = sums.iter().fold(0u64, |total, (_, sum)| total.saturating_add(sum.1));
        let fits = total.checked_mul(1_000).is_some();
        if self.is_time && !fits {
            self.loss.note(FileNote::TimesWrapped);
        }
        let (title, unit, scale) = match self.is_time && fits {
            true => ("Blocked time", Unit::Nanoseconds, 1_000),
            false => ("Weight", Unit::Count, 1),
        };
        let rows = sums.into_iter().map(|((comm, tid, stack, waker), (_, value))| WeightedStack {
            value: value * scale,
            count: None,
            comm,
            tid,
            stack,
            waker,
        });
        (
            Weights { title: title.into(), profile: Profile { unit, rows: rows.collect() } },
            self.loss,
        )
    }
}

/// Whether this is where the kernel takes a thread off its CPU.
fn is_scheduler(frame: &[u8]) -> bool {
    matches!(frame, b"schedule" | b"__schedule" | b"schedule_idle" | b"__sched_text_start")
        || frame.starts_with(b"preempt_schedule")
        || frame.starts_with(b"finish_task_switch")
}
