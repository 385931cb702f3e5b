//! Kernel records as the steps of a latency trace.

use holdup_model::{
    Gap, Heading, Hold, LatencySink, Location, Module, Name, Nanos, NoiseSource, Section, Space,
    Step, StepKind, Tid, Timestamp,
};

use crate::event::SOFTIRQS;
use crate::{Body, Header, Place, Record, RecordSink, Tracepoint};

/// `cpu_idle`'s state when the CPU leaves idle.
const AWAKE: u32 = u32::MAX;

pub struct LatencySteps<'a> {
    sink: &'a mut dyn LatencySink,
    /// The graph layout's open calls, which its closing braces do not name.
    open: Vec<Name>,
}

impl<'a> LatencySteps<'a> {
    pub fn new(sink: &'a mut dyn LatencySink) -> Self {
        Self { sink, open: Vec::new() }
    }

    fn stack(&mut self, frames: &[Place<'_>]) -> StepKind {
        let stacks = self.sink.stacks();
        let mut locations = Vec::new();
        for frame in frames.iter().rev() {
            if *frame == Place::GAP {
                locations.push(Location::gap(Space::Kernel, Gap::Cut));
                continue;
            }
            let path = nonempty(frame.module).map(|name| format!("[{}]", name.as_str()).into());
            let module = path.map(|path| stacks.add_module(Module { path, build_id: None }));
            let named = Location::named(Space::Kernel, Name::from_bytes(frame.name));
            locations.push(Location { module, ..named });
        }
        StepKind::Stack(stacks.add(locations))
    }

    fn describe(&mut self, body: &Body<'_>) -> Option<Step> {
        let step = |kind, name, detail| Step { kind, name, detail, ..Step::default() };
        let call = |function: &Place<'_>, args| {
            step(StepKind::Call, Name::from_bytes(function.name), nonempty(args))
        };
        let inside = |open: &[Name], step| Step { caller: open.last().cloned(), ..step };
        Some(match body {
            Body::Function { function, args, caller } => called_by(call(function, args), *caller),
            Body::Leaf { function, args, .. } => inside(&self.open, call(function, args)),
            Body::Enter { function, args, .. } => {
                let entered = inside(&self.open, call(function, args));
                self.open.push(entered.name.clone());
                entered
            }
            Body::Exit { function, .. } => {
                let name = function.map(|place| Name::from_bytes(place.name)).or(self.open.pop());
                let name = name.unwrap_or_else(|| "[unknown]".into());
                inside(&self.open, step(StepKind::Return, name, None))
            }
            Body::Event(event) => noise(event).unwrap_or_else(|| tracepoint(event)),
            Body::Wakeup(to) => step(StepKind::Wakeup, "[wakeup]".into(), nonempty(to.next_comm)),
            Body::Switch(to) => step(StepKind::Switch, "[switch]".into(), nonempty(to.next_comm)),
            Body::Print { text } => step(StepKind::Event, "print".into(), nonempty(text)),
            Body::Stack { space: Space::Kernel, frames } => {
                step(self.stack(frames), Name::default(), None)
            }
            Body::Lost { .. } | Body::Elided => {
                self.open.clear();
                step(StepKind::Hole, Name::default(), None)
            }
            _ => return None,
        })
    }
}

impl RecordSink for LatencySteps<'_> {
    fn header(&mut self, header: &Header) {
        self.open.clear();
        self.sink.begin(heading(header));
    }

    fn record(&mut self, record: &Record<'_>) {
        let context = &record.context;
        let Some(step) = self.describe(&record.body) else { return };
        if context.time.is_some() || matches!(step.kind, StepKind::Hole | StepKind::Stack(_)) {
            self.sink.step(Step {
                time: context.time.unwrap_or_default(),
                cpu: context.cpu,
                tid: context.tid.unwrap_or_default(),
                comm: Name::from_bytes(context.comm),
                flags: context.flags,
                ..step
            });
        }
    }
}

fn heading(header: &Header) -> Option<Heading> {
    // A paste may begin at the `latency:` line. Only these tracers say where a section started.
    let unnamed = || header.started_at.as_ref().map(|_| Name::from("latency"));
    let tracer = header.tracer.clone().or_else(unnamed)?;
    let hold =
        Hold::of_tracer(tracer.as_str()).or(header.tracer.is_none().then_some(Hold::EitherOff))?;
    let (length, task) = (header.latency?, header.task.as_ref()?);
    let section = Section {
        hold,
        length,
        end: Timestamp(length.0),
        cpu: header.cpu?,
        tid: task.tid,
        comm: task.comm.clone(),
        started_at: header.started_at.clone(),
        ended_at: header.ended_at.clone(),
        ..Section::default()
    };
    Some(Heading {
        tracer,
        kernel: header.kernel.clone(),
        section,
        policy: Some((task.policy, task.rt_prio)),
        entries: header.entries?,
    })
}

fn noise(event: &Tracepoint<'_>) -> Option<Step> {
    let field = |key| event.field(key).map(|name| Name::from_bytes(name.trim_ascii()));
    let (source, name) = match event.name {
        b"thread_noise" => (NoiseSource::Thread(Tid(event.int("pid")? as u32)), field("comm")?),
        b"softirq_noise" => {
            (NoiseSource::Softirq, (*SOFTIRQS.get(event.int("vector")? as usize)?).into())
        }
        b"irq_noise" => (NoiseSource::Irq, field("desc")?),
        b"nmi_noise" => (NoiseSource::Nmi, "NMI".into()),
        _ => return None,
    };
    let kind = StepKind::Noise(source, Nanos(event.int("duration")?.try_into().ok()?));
    Some(Step { kind, name: Name::from_bytes(event.name), detail: Some(name), ..Step::default() })
}

fn tracepoint(event: &Tracepoint<'_>) -> Step {
    let number = |key| event.int(key).and_then(|value| u64::try_from(value).ok());
    let micros = |key| number(key).map(Nanos::from_micros);
    let measured = |hold, length: Option<Nanos>| Some(StepKind::Measured(hold, length?));
    let kind = match event.name {
        b"irq_disable" => Some(StepKind::Begin(Hold::IrqsOff)),
        b"irq_enable" => Some(StepKind::Finish(Hold::IrqsOff)),
        b"preempt_disable" => Some(StepKind::Begin(Hold::PreemptOff)),
        b"preempt_enable" => Some(StepKind::Finish(Hold::PreemptOff)),
        b"cpu_idle" => event.int("state").map(|state| match state as u32 {
            AWAKE => StepKind::IdleExit,
            _ => StepKind::IdleEntry,
        }),
        // Context 2, the return to user space, repeats the thread's activation.
        b"timerlat" => match number("context") {
            Some(0) => measured(Hold::TimerIrq, number("timer_latency").map(Nanos)),
            Some(1) => measured(Hold::TimerThread, number("timer_latency").map(Nanos)),
            _ => None,
        },
        b"osnoise" => measured(Hold::Noise, micros("max_sample")),
        b"sample_threshold" => number("duration").map(Nanos).map(StepKind::Interruption),
        b"hwlat" => measured(Hold::Hardware, micros("duration").max(micros("outer_duration"))),
        _ => None,
    };
    let kind = kind.unwrap_or(StepKind::Event);
    let step = Step { kind, name: Name::from_bytes(event.name), ..Step::default() };
    if !matches!(kind, StepKind::Begin(_) | StepKind::Finish(_)) {
        return Step { detail: nonempty(&event.text()), ..step };
    }
    // As in the tracers, the parent says more than the caller, which is often a lock function.
    let fields = ["parent", "caller"].map(|key| event.field(key));
    let mut places = fields.iter().flatten().map(|text| Place::parse(text.trim_ascii()));
    called_by(step, places.find(|place| !matches!(place.name, b"" | b"0" | b"0x0")))
}

fn called_by(step: Step, caller: Option<Place<'_>>) -> Step {
    let caller_offset = caller.and_then(|place| place.offset);
    Step { caller: caller.map(|place| Name::from_bytes(place.name)), caller_offset, ..step }
}

fn nonempty(bytes: &[u8]) -> Option<Name> {
    (!bytes.is_empty()).then(|| Name::from_bytes(bytes))
}
