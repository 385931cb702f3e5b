//! The answer of `requests`, from a live run or from a recording.

use anyhow::Result;
use holdup_analysis::sched::Schedule;
use holdup_analysis::why::RequestQuery;
use holdup_model::{Loss, Nanos, Stacks};
use holdup_render::{Provenance, Report, RequestsReport};

/// How many of the worst requests every output but the text has.
const WORST: usize = 20;
/// `--top 0` lists all causes, but no more requests than this.
const MOST_WORST: usize = 1000;

/// Returns the longest request, which may be one that has no reply yet.
pub fn write_requests(
    (schedule, provenance): (&Schedule, &Provenance),
    (query, top): (&RequestQuery, Option<usize>),
    stacks: &mut Stacks,
    loss: Loss,
    to: impl FnOnce(&dyn Report) -> Result<()>,
) -> Result<Nanos> {
    let top = top.map(|top| if top == 0 { usize::MAX } else { top });
    let found = schedule.requests(query, top.unwrap_or(0).clamp(WORST, MOST_WORST), stacks)?;
    to(&RequestsReport::new(&found, schedule, stacks, loss, top, provenance))?;
    Ok(found.max.max(found.longest_unanswered))
}
