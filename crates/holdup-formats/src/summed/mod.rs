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

/// Values may have fractions, so they are summed in parts of one.
const ONE: u128 = 1_000_000_000;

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
            // What is wrong with a file of this layout is for its reading to say.
            let _ = sums.read(layout, &mut &*head);
            sums.is_convincing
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

/// What one file shows about its values.
#[derive(Default)]
struct Signs {
    records: u64,
    /// The unit that the tool's own words or layout give away.
    stated: Option<Unit>,
    /// The tool is bcc's stackcount, whose records need not name a thread.
    is_stackcount: bool,
    /// The records that end in the scheduler, as nearly all of offcputime's do.
    off_cpu: u64,
    two_values: u64,
}

/// Adds up equal records, from any number of files.
pub struct Sums<'a> {
    stacks: &'a mut Stacks,
    /// Each row's place in the order of first appearance, and its value.
    sums: FxHashMap<Key, (usize, u128)>,
    /// Time is in bcc's microseconds. Folded stacks mostly do not say.
    unit: Option<Unit>,
    signs: Signs,
    is_convincing: bool,
    unread: Unread,
    loss: Loss,
}

impl<'a> Sums<'a> {
    pub fn new(stacks: &'a mut Stacks) -> Self {
        let (sums, unread, loss) = Default::default();
        Self {
            stacks,
            sums,
            unit: None,
            signs: Signs::default(),
            is_convincing: false,
            unread,
            loss,
        }
    }

    pub fn read(&mut self, layout: Layout, input: &mut dyn BufRead) -> Result<(), ReadError> {
        let (mut number, mut block) = (0, bcc::Block::default());
        let cut = for_each_line(input, |line| {
            number += 1;
            let line = unquote(line);
            if line.trim_ascii_start().starts_with(b"[...") {
                self.loss.note(FileNote::LinesElided);
                block.elide(number);
            } else if !line.is_empty() && !self.is_chatter(line.trim_ascii_start()) {
                match layout {
                    Layout::Folded => folded::line(number, line.trim_ascii_start(), self),
                    Layout::Bcc => block.line(number, line, self),
                }
            }
        })?;
        block.abandon(usize::MAX, self);
        self.loss.merge(cut);
        let Signs { records, stated, off_cpu, two_values, .. } = std::mem::take(&mut self.signs);
        let refuse = |why: &str| Err(ReadError::Refused(why.into()));
        if records > 1 && two_values == records {
            return refuse(
                "each line has two values, as difffolded.pl writes them; \
                 give the two profiles to `holdup report --diff`",
            );
        }
        let unit = stated.or((off_cpu * 2 > records).then_some(Unit::Nanoseconds));
        if self.unit.zip(unit).is_some_and(|(earlier, own)| earlier != own) {
            return refuse("one file has times and another has counts, and those do not add up");
        }
        self.unit = self.unit.or(unit);
        Ok(())
    }

    /// What the tools print around their stacks.
    fn is_chatter(&mut self, line: &[u8]) -> bool {
        let text = String::from_utf8_lossy(&line[..line.len().min(200)]);
        if text.starts_with("WARNING: ") && text.contains("stack traces") {
            self.loss.note(FileNote::ToolWarning { said: Name::from(&text[9..]) });
            return true;
        }
        // A thread may have such a name too.
        if line.contains(&b';') {
            return false;
        }
        let starts = |starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
        if starts(&["Tracing off-CPU time", "Tracing blocked time"]) {
            self.signs.stated = Some(Unit::Nanoseconds);
        } else if starts(&["Tracing "]) && text.contains(" functions for ") {
            (self.signs.stated, self.signs.is_stackcount) = (Some(Unit::Count), true);
        } else if starts(&["Sampling at "]) {
            self.signs.stated = Some(Unit::Count);
        } else if text.ends_with(" in all.") {
            // holdup's own text ends so.
            let is_time = text.contains(" in us: ");
            self.signs.stated = Some(if is_time { Unit::Nanoseconds } else { Unit::Count });
            return true;
        }
        starts(&["Tracing ", "Sampling ", "^C", "Detaching", "```"])
    }

    fn add(&mut self, sleeper: &Side<'_>, waker: Option<&Side<'_>>, value: u128) {
        let name =
            |comm: &[u8]| Name::from_bytes(if comm.is_empty() { b"[unknown]" } else { comm });
        let waker = waker.map(|side| Waker {
            comm: name(side.comm),
            tid: side.tid,
            stack: self.stack(side),
        });
        self.signs.records += 1;
        if waker.is_some() {
            self.signs.stated = Some(Unit::Nanoseconds);
        }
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
        let total = sums.iter().fold(0u128, |total, (_, sum)| total.saturating_add(sum.1));
        let is_time = self.unit == Some(Unit::Nanoseconds);
        let fits = total / ONE <= u128::from(u64::MAX / 1_000);
        if is_time && !fits {
            self.loss.note(FileNote::TimesWrapped);
        }
        let (title, unit, mut scale) = match self.unit {
            Some(Unit::Nanoseconds) if fits => ("Blocked time", Unit::Nanoseconds, 1_000),
            Some(Unit::Count) => ("Count", Unit::Count, 1),
            _ => ("Weight", Unit::Count, 1),
        };
        if unit == Unit::Count && sums.iter().any(|(_, sum)| sum.1 % ONE != 0) {
            // Otherwise most rows would be rounded to nothing.
            while scale < ONE && total.saturating_mul(scale) < sums.len() as u128 * ONE {
                scale *= 1_000;
            }
            self.loss.note(FileNote::FractionsRounded { scale: scale as u64 });
        }
        // What one row loses by rounding goes to the next, so the total is kept.
        let mut carried = ONE / 2;
        let mut rounded = |value: u128| {
            let exact = value.saturating_mul(scale).saturating_add(carried);
            carried = exact % ONE;
            u64::try_from(exact / ONE).unwrap_or(u64::MAX)
        };
        let rows = sums.into_iter().map(|((comm, tid, stack, waker), (_, value))| WeightedStack {
            value: rounded(value),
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
