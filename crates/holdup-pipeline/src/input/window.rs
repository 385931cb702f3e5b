//! `--from` and `--to`: the part of a trace that is wanted.

use holdup_analysis::sched::Span;
use holdup_formats::{Body, Callers, Header, Record, RecordSink};
use holdup_model::Timestamp;

use crate::Usage;

#[derive(Clone, Copy, Default)]
pub struct Window {
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}

impl Window {
    pub fn check(self) -> Result<(), Usage> {
        match self.from.zip(self.to) {
            Some((from, to)) if from > to => Err(Usage("--from is later than --to".into())),
            _ => Ok(()),
        }
    }

    pub fn is_whole(self) -> bool {
        self.from.is_none() && self.to.is_none()
    }

    pub fn span(self) -> Span {
        Span { start: self.from.unwrap_or(Span::ALL.start), end: self.to.unwrap_or(Span::ALL.end) }
    }

    pub fn holds(self, time: Timestamp) -> bool {
        self.from.is_none_or(|from| from <= time) && self.to.is_none_or(|to| time <= to)
    }
}

/// Passes on the records inside a window. One without a time goes with the record before it.
pub struct Windowed<'a> {
    window: Window,
    sink: &'a mut dyn RecordSink,
    inside: bool,
    passed: bool,
    span: Option<(Timestamp, Timestamp)>,
}

impl<'a> Windowed<'a> {
    pub fn new(window: Window, sink: &'a mut dyn RecordSink) -> Self {
        Self { window, sink, inside: false, passed: false, span: None }
    }

    /// Fails if the window held nothing.
    pub fn finish(self) -> anyhow::Result<()> {
        match self.span {
            _ if self.passed => Ok(()),
            Some((first, last)) => anyhow::bail!(
                "no event lies between --from and --to; the trace runs from {first} to {last}"
            ),
            None => anyhow::bail!("the trace has no times, so --from and --to cannot be used"),
        }
    }
}

impl RecordSink for Windowed<'_> {
    fn header(&mut self, header: &Header) {
        self.sink.header(header);
    }

    fn record(&mut self, record: &Record<'_>) {
        // The stacks inside the window need to know what was mapped before it.
        // Their user frames may come after it.
        if matches!(record.body, Body::Change(_) | Body::Callers(Callers::Deferred { .. })) {
            return self.sink.record(record);
        }
        if let Some(time) = record.context.time
            && !matches!(record.body, Body::Lost { .. })
        {
            self.inside = self.window.holds(time);
            self.span = Some((self.span.map_or(time, |span| span.0), time));
        }
        if self.inside {
            self.passed = true;
            self.sink.record(record);
        }
    }
}
