//! What the trigger's reports in one window come to, in words.
//!
//! The trigger only says where to look. The stalls are those that `why` or `requests` finds in that
//! window, so the log agrees with a report of the recording.

use holdup_analysis::sched::Schedule;
use holdup_analysis::why::{Fired, Focus, Query, RequestQuery, Stall};
use holdup_model::{Stacks, Timestamp};
use holdup_render::cause_in_words;

/// How many of a window's stalls are explained. Any more are counted on the trigger's word.
pub const EXPLAINED: usize = 200;

/// A stall that the trigger has reported.
pub struct Suspect {
    pub fired: Fired,
    pub goes_on: bool,
    /// It was reported before, while it went on.
    pub is_counted: bool,
}

impl Suspect {
    pub fn start(&self) -> Timestamp {
        self.fired.at - self.fired.length
    }

    fn is(&self, stall: &Stall) -> bool {
        let span = stall.span;
        stall.tid == self.fired.tid && span.start < self.fired.at && span.end > self.start()
    }
}

#[derive(Default)]
pub struct Verdict {
    /// How many stalls no earlier window has had.
    pub count: u64,
    /// The longest stall first.
    pub lines: Vec<String>,
}

pub fn of(
    suspects: &[Suspect],
    schedule: &Schedule,
    query: &Query,
    stacks: &mut Stacks,
) -> Verdict {
    match &query.focus {
        Focus::Requests(query) => of_requests(suspects, schedule, query, stacks),
        _ => of_threads(suspects, schedule, query, stacks),
    }
}

fn uncounted(suspects: &[Suspect]) -> u64 {
    suspects.iter().filter(|it| !it.is_counted).count() as u64
}

fn of_threads(
    suspects: &[Suspect],
    schedule: &Schedule,
    query: &Query,
    stacks: &mut Stacks,
) -> Verdict {
    let mut verdict = Verdict::default();
    let Ok(why) = schedule.why(query, stacks) else { return verdict };
    for stall @ Stall { comm, tid, span, .. } in &why.stalls {
        // One that was reported while it went on, and has ended since, goes by the later report.
        let Some(suspect) = suspects.iter().rfind(|it| it.is(stall)) else { continue };
        let is_cut = span.start == why.span.start;
        let length =
            if is_cut { span.end - suspect.start().min(span.start) } else { span.length() };
        let verb = if suspect.goes_on { "has been stalled" } else { "stalled" };
        let cause = first_cause(stall, stacks);
        verdict.lines.push(format!("{comm} (tid {tid}) {verb} for {length}{cause}"));
        verdict.count += u64::from(suspects.iter().any(|it| it.is(stall) && !it.is_counted));
    }
    if why.stall_count > EXPLAINED as u64 {
        verdict.count = uncounted(suspects);
    }
    verdict
}

/// The trigger finds requests by the report's own rule, so each of its reports counts.
fn of_requests(
    suspects: &[Suspect],
    schedule: &Schedule,
    query: &RequestQuery,
    stacks: &mut Stacks,
) -> Verdict {
    let worst =
        schedule.requests(query, EXPLAINED, stacks).map(|found| found.worst).unwrap_or_default();
    let has_ended = |start| suspects.iter().any(|it| !it.goes_on && it.start() == start);
    let mut shown: Vec<_> =
        suspects.iter().filter(|it| !it.goes_on || !has_ended(it.start())).collect();
    shown.sort_by_key(|it| std::cmp::Reverse(it.fired.length));
    let line = |suspect: &Suspect| {
        let Fired { comm, tid, length, .. } = &suspect.fired;
        match worst.iter().find(|request| request.stall.span.start == suspect.start()) {
            Some(request) => {
                let (peer, length) = (&request.peer, request.stall.span.length());
                let cause = first_cause(&request.stall, stacks);
                format!("a request from {peer} to {comm} (tid {tid}) took {length}{cause}")
            }
            None if suspect.goes_on => format!("a request to {comm} has had no reply for {length}"),
            None => format!(
                "a request to {comm} (tid {tid}) took {length}, and the window cannot explain it"
            ),
        }
    };
    Verdict { count: uncounted(suspects), lines: shown.into_iter().map(line).collect() }
}

fn first_cause(stall: &Stall, stacks: &Stacks) -> String {
    let Some(cause) = stall.causes.first() else { return String::new() };
    let percent = cause.time.0 as f64 * 100.0 / stall.span.length().0 as f64;
    format!(": {} ({percent:.0}%)", cause_in_words(cause, stacks))
}
