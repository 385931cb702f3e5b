//! What the fuzz targets share: every consumer of records, so that a reader's odd output is tried too.

pub mod binary;

use holdup_analysis::calls::Profiler;
use holdup_analysis::latency::Sections;
use holdup_analysis::sched::{BlockedTime, History, Span};
use holdup_analysis::why::{Focus, Query};
use holdup_formats::print::{Layout, Options, Printer};
use holdup_formats::{
    Calls, Chain, Change, Header, LatencySteps, Record, RecordSink, Samples, SchedulerEvents,
    Unwinder,
};
use holdup_model::{CallSink, Detail, Event, Loss, Pid, Sink, StackId, Stacks};

struct NoFiles;

impl Unwinder for NoFiles {
    fn change(&mut self, _: Pid, _: &Change<'_>) {}

    fn stack(&mut self, _: &Chain<'_>, _: &mut Stacks) -> StackId {
        StackId::EMPTY
    }
}

struct All<'a>(Vec<&'a mut dyn RecordSink>);

impl RecordSink for All<'_> {
    fn header(&mut self, header: &Header) {
        self.0.iter_mut().for_each(|sink| sink.header(header));
    }

    fn record(&mut self, record: &Record<'_>) {
        self.0.iter_mut().for_each(|sink| sink.record(record));
    }
}

/// Runs `read` into every view. The input's length picks the layout that is printed.
pub fn consume(input: &[u8], read: impl FnOnce(&mut dyn RecordSink)) {
    use Layout::*;
    let layout = [Default, Latency, Verbose, Default, Raw, Hex, Bin][input.len() % 7];
    let symbol_offsets = input.len().is_multiple_of(5);
    let mut printer = Printer::new(Options { layout, symbol_offsets, ..Options::default() });
    let mut calls = Calls::new(Profiler::new(Detail { tree: true, slowest: true, split: None }));
    let (mut sections, mut events) = (Sections::default(), Vec::new());
    let [mut of_events, mut of_samples] = [Stacks::default(), Stacks::default()];
    let [mut for_events, mut for_samples] = [NoFiles, NoFiles];
    let mut scheduler = SchedulerEvents::new(
        &mut of_events,
        &mut for_events,
        &mut events,
        &holdup_formats::Survey::default(),
    );
    let mut samples = Samples::new(&mut of_samples, &mut for_samples, None);
    {
        let steps = &mut LatencySteps::new(&mut sections);
        read(&mut All(vec![&mut printer, &mut calls, steps, &mut scheduler, &mut samples]));
    }
    printer.finish();
    calls.sink.table();
    sections.finish();
    scheduler.finish();
    explain(&events, &mut of_events);
    samples.finish(&mut Loss::default());
}

/// Runs the views of scheduler events.
pub fn explain(events: &[Event], stacks: &mut Stacks) {
    let (mut history, mut waits) = (History::new(Span::ALL, None), BlockedTime::new(Span::ALL));
    for event in events {
        history.event(event, stacks);
        waits.event(event, stacks);
    }
    waits.finish(stacks);
    let schedule = history.finish(stacks);
    for focus in [Focus::All, Focus::Busy, Focus::Late] {
        let _ = schedule.why(&Query { focus, min: Default::default(), ..Query::default() }, stacks);
    }
}
