//! What a finding must offer to be written in any format.

use std::borrow::Cow;
use std::io::{self, Write};

use holdup_model::{Loss, Profile, Stacks, Timeline};
use serde_json::Value;

use crate::{Folding, Period, StackChanges};

pub trait Report {
    /// The JSON `kind`.
    fn kind(&self) -> &'static str;

    fn loss(&self) -> &Loss;

    /// False for a report that is not about a trace, and so cannot have lost anything.
    fn has_footer(&self) -> bool {
        true
    }

    /// The report for a person, without the footer. Styles are stripped where they do not belong.
    fn text(&self, out: &mut dyn Write) -> io::Result<()>;

    /// An object with the keys of this kind. `schema`, `kind`, `lost` and `notes` are added to it.
    fn json(&self) -> Value;

    /// The finding as weighted stacks, if it has that shape.
    fn weighted(&self) -> Option<Weighted<'_>> {
        None
    }

    /// Weighted stacks before and after, if the finding is a comparison.
    fn changes(&self) -> Option<&StackChanges> {
        None
    }

    /// The finding as tracks over time, if it has that shape, and the stacks that its labels use.
    fn timeline(&self) -> Option<(Timeline, &Stacks)> {
        None
    }

    /// The finding as rows of causes, with a period for each trace, if it has that shape.
    fn table(&self) -> Option<&[Period]> {
        None
    }
}

pub struct Weighted<'a> {
    /// What the weight is, such as "Blocked time".
    pub title: &'a str,
    pub stacks: &'a Stacks,
    pub profile: Cow<'a, Profile>,
    pub folding: Folding,
}
