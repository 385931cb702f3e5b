//! A one-line language for traces, which the tests beside it are written in.

mod chains;
mod periods;
mod properties;
mod requests;
mod rules;

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use holdup_model::{
    CommandLine, Cpu, Event, EventKind, Gap, Intake, Location, Nanos, ObjectKind, Sink, Space,
    StackId, Stacks, TaskState, Tid, Timestamp, Traffic, WaitObject, WakeContext,
};

use super::{Cause, Focus, Query, Trigger, Why, WhyError};
use crate::sched::{BlockedTime, Budget, History, Schedule, Span, Spool};

const MS: u64 = 1_000_000;

/// A trace in which each line is `MILLISECOND THREAD VERB ARGUMENTS`. Thread `a` has tid 1 and
/// CPU 1 to itself, `b` has 2, and so on. Stacks are `outer/inner`, with `_` before kernel frames.
#[derive(Default)]
struct Script {
    events: Vec<Event>,
    stacks: Stacks,
    have_sent: HashSet<Tid>,
    intakes: HashMap<Tid, Intake>,
}

fn tid(name: &str) -> Tid {
    Tid(u32::from(name.as_bytes()[0] - b'a') + 1)
}

/// A name that starts with a slash is a file's, with `:` a connection's, with `<` a client's, with `!` the GIL's, and any other a futex's.
fn object(name: &str) -> Arc<WaitObject> {
    let kind = match name.as_bytes()[0] {
        b'/' => ObjectKind::File,
        b':' => ObjectKind::Socket,
        b'<' => ObjectKind::Client,
        b'!' => ObjectKind::Gil,
        _ => ObjectKind::Futex,
    };
    Arc::new(WaitObject { kind, key: 1, name: name.into() })
}

/// Takes this many bytes, and then fails.
struct MemorySpool(Vec<u8>, usize);

impl Spool for MemorySpool {
    fn append(&mut self, bytes: &[u8]) -> io::Result<u64> {
        self.1 = self.1.checked_sub(bytes.len()).ok_or(io::ErrorKind::StorageFull)?;
        self.0.extend(bytes);
        Ok((self.0.len() - bytes.len()) as u64)
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        bytes.copy_from_slice(&self.0[offset as usize..][..bytes.len()]);
        Ok(())
    }
}

fn cramped(window: Span, room: usize) -> History {
    History::with_budget(
        window,
        Some(Box::new(MemorySpool(Vec::new(), room))),
        Budget { memory: 40, page: 5 },
    )
}

impl Script {
    /// The first of the traced threads is the subject. All run at first.
    fn new(traced: &str, lines: &str) -> Self {
        let mut script = Self::default();
        script.push(0, Tid::IDLE, EventKind::Begin { subject: Some(tid(traced)) });
        for name in traced.split(' ') {
            script.push(0, tid(name), EventKind::Named { pid: None, comm: name.into() });
            script.push(
                0,
                tid(name),
                EventKind::Traced { state: None, stack: StackId::EMPTY, object: None },
            );
        }
        for line in lines.split(';') {
            script.line(&line.split_whitespace().collect::<Vec<_>>());
        }
        script
    }

    fn push(&mut self, ms: u64, tid: Tid, kind: EventKind) {
        self.events.push(Event { time: Timestamp(ms * MS), cpu: Cpu(tid.0), tid, kind });
    }

    fn stack(&mut self, text: &str) -> StackId {
        self.stacks.add(text.split('/').map(|name| match name.strip_prefix('_') {
            Some(name) => Location::named(Space::Kernel, name.into()),
            None if name == "?" => Location::gap(Space::User, Gap::Broken),
            None => Location::named(Space::User, name.into()),
        }))
    }

    fn line(&mut self, words: &[&str]) {
        let (ms, who, empty) = (words[0].parse().unwrap(), tid(words[1]), StackId::EMPTY);
        let quiet = words[2] == "blocks" && !self.have_sent.remove(&who);
        let leave =
            |next, state, stack, object| EventKind::Switch { next, state, stack, object, quiet };
        let run = |script: &mut Self, next: Tid, from| {
            let kind = leave(next, TaskState::Runnable, empty, None);
            script.events.push(Event {
                time: Timestamp(ms * MS),
                cpu: Cpu(next.0),
                tid: from,
                kind,
            });
        };
        let intake = self.intakes.get(&who).copied().unwrap_or_default();
        let wake =
            |target, stack| EventKind::Waking { target, context: WakeContext::Task, stack, intake };
        match words[2..] {
            ["blocks", stack, ref on @ ..] => {
                let (stack, on) = (self.stack(stack), on.last().map(|name| object(name)));
                self.push(ms, who, leave(Tid::IDLE, TaskState::Sleeping, stack, on));
            }
            ["sends"] => _ = self.have_sent.insert(who),
            ["reads", count] => {
                _ = self.intakes.insert(who, Intake::ALL[count.parse::<usize>().unwrap() + 1])
            }
            ["asked", at] => {
                let at = Timestamp(at.parse::<u64>().unwrap() * MS);
                self.push(ms, who, EventKind::Asked { at, intake: Intake::OneDescriptor });
            }
            ["due", at, ref beneath @ ..] => {
                let frames = [beneath, &["_asm_sysvec_apic_timer_interrupt/_hrtimer_wakeup"]]
                    .concat()
                    .join("/");
                let (due, stack) =
                    (Timestamp(at.parse::<u64>().unwrap() * MS), self.stack(&frames));
                self.push(ms, who, EventKind::TimerDue { due, stack, behind_timer: false });
            }
            ["throttled", from, to] => {
                let [from, to] = [from, to].map(|ms| Timestamp(ms.parse::<u64>().unwrap() * MS));
                self.push(ms, who, EventKind::Throttled { from, to, cgroup: object("/slow") });
            }
            ["polled", name] => self.push(ms, who, EventKind::WaitedOn { object: object(name) }),
            ["titled", title] => {
                self.push(
                    ms,
                    who,
                    EventKind::Command(CommandLine { text: title.into(), cut: false }),
                );
            }
            ["ran", "since", since] => {
                let since = Timestamp(since.parse::<u64>().unwrap() * MS);
                self.push(ms, who, EventKind::Resumed { since });
            }
            ["fires", target] => {
                let stack = self.stack("_asm_sysvec_apic_timer_interrupt/_hrtimer_wakeup");
                self.push(ms, who, wake(tid(target), stack));
            }
            ["wakes", target] => {
                self.push(ms, who, wake(tid(target), empty));
                run(self, tid(target), Tid::IDLE);
            }
            ["nudges", target] => self.push(ms, who, wake(tid(target), empty)),
            ["interrupted", target] => {
                let stack = self.stack("spin/_asm_sysvec_apic_timer_interrupt/_hrtimer_wakeup");
                self.push(ms, who, wake(tid(target), stack));
                run(self, tid(target), Tid::IDLE);
            }
            ["yields", next] => {
                self.push(ms, who, leave(tid(next), TaskState::Runnable, empty, None))
            }
            ["resumes"] => run(self, who, Tid::IDLE),
            ["resumes", after] => run(self, who, tid(after)),
            ["forks", child] => {
                self.push(ms, who, EventKind::Fork { child: tid(child) });
                self.push(ms, tid(child), EventKind::Named { pid: None, comm: child.into() });
                run(self, tid(child), Tid::IDLE);
            }
            [verb @ ("ends" | "dies"), parent] => {
                let stack = self.stack(if verb == "ends" {
                    "___x64_sys_exit_group"
                } else {
                    "_get_signal"
                });
                self.push(ms, who, wake(tid(parent), stack));
                run(self, tid(parent), Tid::IDLE);
                self.push(ms, who, leave(Tid::IDLE, TaskState::Dead, empty, None));
            }
            ["exits"] => self.push(ms, who, leave(Tid::IDLE, TaskState::Dead, empty, None)),
            ["joins", pid] => {
                let pid = Some(holdup_model::Pid(pid.parse().unwrap()));
                self.push(ms, who, EventKind::Named { pid, comm: words[1].into() });
            }
            ["is", name] => self.push(ms, who, EventKind::Named { pid: None, comm: name.into() }),
            ["in", stack] => {
                let stack = self.stack(stack);
                self.push(ms, who, EventKind::Sample { stack, period: Nanos(MS) });
            }
            [verb, socket, ref at @ ..] if let Some(act) = requests::act(verb, ms, at) => {
                let key = socket.bytes().last().unwrap().into();
                let socket = Arc::new(WaitObject { key, ..(*object(socket)).clone() });
                self.push(ms, who, EventKind::Traffic(Traffic { socket, port: 80, act }));
            }
            ["lost"] => self.push(ms, who, EventKind::Lost { count: 1 }),
            ["end"] => self.push(ms, who, EventKind::End),
            _ => panic!("{words:?}"),
        }
    }

    fn feed<S: Sink>(&self, mut sink: S) -> S {
        self.events.iter().for_each(|event| sink.event(event, &self.stacks));
        sink
    }

    fn schedule(&self) -> Schedule {
        self.feed(History::new(Span::ALL, None)).finish(&self.stacks)
    }

    fn ask(&mut self, query: &Query) -> Result<Why, WhyError> {
        self.schedule().why(query, &mut self.stacks)
    }

    /// `MILLISECONDS KIND CHAIN STACK [BY]` for each cause.
    fn tell(&self, causes: &[Cause]) -> Vec<String> {
        let tell = |cause: &Cause| {
            let via: Vec<_> = cause.chain.iter().map(|link| link.comm.as_str()).collect();
            let frames: Vec<_> =
                self.stacks.frames(cause.end().stack).map(|f| f.function().to_string()).collect();
            let by = cause.by.as_ref().map_or("", |by| by.comm.as_str());
            let (ms, kind) = (cause.time.0 / MS, cause.kind.name());
            let text = format!("{ms} {kind} {} {} {by}", via.join(">"), frames.join("/"));
            text.split_whitespace().collect::<Vec<_>>().join(" ")
        };
        causes.iter().map(tell).collect()
    }

    fn causes(mut self) -> Vec<String> {
        let why = self.ask(&Query::default()).unwrap();
        self.tell(&why.causes)
    }
}
