//! The `why` report.

pub(crate) mod chain;
mod hangs;
pub(crate) mod json;
mod object;
mod place;
pub(crate) mod text;
pub(crate) mod title;

use std::borrow::Cow;
use std::io::{self, Write};

use holdup_analysis::sched::Schedule;
use holdup_analysis::why::{CauseKind, Unknown, Why};
use holdup_model::{Loss, Nanos, Stacks, Timeline, WhyNote};
use serde_json::Value;

pub(crate) use self::json::reason;
pub(crate) use self::place::innermost;
pub use self::title::of as cause_in_words;
use crate::{Folding, Period, Report, Weighted};

pub struct WhyReport<'a> {
    why: &'a Why,
    /// Where the finding came from, unless it was merged from several.
    schedule: Option<&'a Schedule>,
    stacks: &'a Stacks,
    loss: Loss,
    top: Option<usize>,
    table: Option<&'a [Period]>,
}

impl<'a> WhyReport<'a> {
    pub fn new(
        why: &'a Why,
        schedule: Option<&'a Schedule>,
        stacks: &'a Stacks,
        mut loss: Loss,
    ) -> Self {
        if why.guessed {
            let subject = &why.subjects()[0];
            loss.note(WhyNote::SubjectGuessed { comm: subject.comm.clone(), tid: subject.tid });
        }
        let unknown = |reason| {
            let causes = why.causes.iter().filter(|c| c.kind == CauseKind::Unknown(reason));
            Some(causes.map(|cause| cause.time).sum::<Nanos>()).filter(|&time| time > Nanos::ZERO)
        };
        if let Some(time) = unknown(Unknown::Lost) {
            loss.note(WhyNote::EventsMissing { time });
        }
        loss.events = loss.events.saturating_add(why.uncounted);
        if why.lacks_details {
            loss.note(WhyNote::DetailsLeftOut);
        }
        if why.shortened {
            loss.note(WhyNote::ChainsShortened);
        }
        if why.sleepers > 0 {
            loss.note(WhyNote::SleepersLeftOut { count: why.sleepers });
        }
        Self { why, schedule, stacks, loss, top: None, table: None }
    }

    /// How many causes, stalls and blocked threads the text shows, if not as many as fit a screen.
    pub fn with_top(self, top: Option<usize>) -> Self {
        Self { top, ..self }
    }

    /// The causes of each trace on its own, which a merged finding no longer has.
    pub fn with_table(self, periods: &'a [Period]) -> Self {
        Self { table: Some(periods), ..self }
    }
}

impl Report for WhyReport<'_> {
    fn kind(&self) -> &'static str {
        "why"
    }

    fn loss(&self) -> &Loss {
        &self.loss
    }

    fn text(&self, out: &mut dyn Write) -> io::Result<()> {
        text::write(self.why, self.stacks, self.top, out)
    }

    fn json(&self) -> Value {
        crate::json::value(json::document(self.why, self.stacks))
    }

    fn weighted(&self) -> Option<Weighted<'_>> {
        Some(Weighted {
            title: "Wall time",
            stacks: self.stacks,
            profile: Cow::Borrowed(&self.why.profile),
            folding: Folding::default(),
        })
    }

    fn timeline(&self) -> Option<(Timeline, &Stacks)> {
        Some((self.schedule?.timeline(self.why, self.stacks), self.stacks))
    }

    fn table(&self) -> Option<&[Period]> {
        self.table
    }
}
