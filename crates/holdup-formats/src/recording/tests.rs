//! What is written is read back, and nothing else upsets the reader.

use std::sync::Arc;

use holdup_model::{
    Act, Blocker, CommandLine, Connection, Cpu, EndedCall, Event, EventKind, Evidence, Examined,
    FileNote, Gap, Holders, Intake, Location, LocationId, Loss, Module, Nanos, ObjectKind, Pid,
    Space, StackId, Stacks, Symbol, TaskState, Tid, Timestamp, Traffic, WaitObject, WakeContext,
};
use proptest::prelude::*;

use super::{Header, Writer, read};
use crate::ReadError;

fn stacks() -> Stacks {
    let mut stacks = Stacks::default();
    let module =
        stacks.add_module(Module { path: "/bin/é".into(), build_id: Some([1, 2].into()) });
    let symbol =
        Symbol { function: "f".into(), offset: Some(0), file: Some("a.c".into()), line: Some(7) };
    let (module, offset) = (Some(module), Some(0x1234));
    let code = Location { module, offset, symbols: vec![symbol; 2], ..Location::default() };
    stacks.add([
        Location::gap(Space::User, Gap::Cut),
        Location { guessed: true, ..code },
        Location::named(Space::Kernel, "k".into()),
    ]);
    stacks
}

fn event(time: u64, tid: u32, kind: EventKind) -> Event {
    Event { time: Timestamp(time), cpu: Cpu(0), tid: Tid(tid), kind }
}

fn one_of_each() -> Vec<Event> {
    let stack = StackId(3);
    let object = |kind, name: &str| Arc::new(WaitObject { kind, key: u64::MAX, name: name.into() });
    let traffic = |act| {
        EventKind::Traffic(Traffic {
            socket: object(ObjectKind::Client, "@a"),
            port: u16::MAX,
            act,
        })
    };
    let kinds = [
        EventKind::Begin { subject: Some(Tid(5)) },
        EventKind::Named { pid: Some(Pid(0)), comm: "a\n</script>".into() },
        EventKind::Traced {
            state: Some(TaskState::Runnable),
            stack,
            object: Some(object(ObjectKind::Lock, "m")),
        },
        EventKind::WaitedOn { object: object(ObjectKind::Socket, "[::1]:80") },
        traffic(Act::Read { arrived: None, is_crossing: false }),
        traffic(Act::Read { arrived: Some(Timestamp(7)), is_crossing: true }),
        traffic(Act::Wrote { began: Timestamp(7), bytes: u32::MAX, was_preempted: true }),
        traffic(Act::UsesIoUring),
        EventKind::Resumed { since: Timestamp(7) },
        EventKind::Command(CommandLine { text: "cc -c a.c".into(), cut: true }),
        EventKind::Switch {
            next: Tid(u32::MAX),
            state: TaskState::Dead,
            stack,
            object: Some(object(ObjectKind::OtherThreads, "")),
            quiet: true,
        },
        EventKind::Waking {
            target: Tid(2),
            context: WakeContext::Irq(Some("eth0".into())),
            stack,
            intake: Intake::More,
        },
        EventKind::Waking {
            target: Tid(2),
            context: WakeContext::Softirq(None),
            stack,
            intake: Intake::Unknown,
        },
        EventKind::Fork { child: Tid(6) },
        EventKind::TimerDue { due: Timestamp(9), stack, behind_timer: true },
        EventKind::Asked { at: Timestamp(8), intake: Intake::OneDescriptor },
        EventKind::Throttled {
            from: Timestamp(3),
            to: Timestamp(700),
            cgroup: object(ObjectKind::Cgroup, "/a"),
        },
        EventKind::Sample { stack, period: Nanos(1_000_000) },
        EventKind::Ran { from: Timestamp(10), to: Timestamp(500) },
        EventKind::IrqsOff { length: Nanos(77), stack },
        EventKind::Syscall(Box::new(EndedCall {
            name: "read".into(),
            comm: "a".into(),
            length: Nanos(9),
            error: Some("EIO".into()),
            partial: true,
            stack,
        })),
        EventKind::Examined(Box::new(Examined {
            pid: Pid(4),
            comm: "a".into(),
            command: Some(CommandLine { text: "a -b".into(), cut: true }),
            state: TaskState::Stopped,
            since: Some(Timestamp(0)),
            stack,
            object: Some(object(ObjectKind::Pipe, "/fifo")),
            has_moved: true,
            blocker: Blocker {
                holders: Holders::Processes(vec![Pid(1), Pid(u32::MAX)]),
                evidence: Evidence::KernelLock,
                inherited_from: Some(Pid(0)),
                can_time_out: true,
                is_open_to_others: false,
                connection: Some(Connection { state: 2, unsent: 3, ..Connection::default() }),
            },
        })),
        EventKind::LostCalls { count: 1 },
        EventKind::Lost { count: 3 },
        EventKind::End,
    ];
    kinds.into_iter().zip(0..).map(|(kind, n)| event(1000 + (n ^ 1) * 300, 5, kind)).collect()
}

fn header() -> Header {
    Header {
        host: "db1".into(),
        kernel: "6.1".into(),
        started_unix: u64::MAX,
        started_monotonic: 1,
    }
}

/// One block for each event.
fn written(events: &[Event]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, &header()).unwrap();
    writer.define(&stacks()).unwrap();
    for event in events {
        writer.event(event).and_then(|()| writer.flush()).unwrap();
    }
    writer.note("Mind this.").unwrap();
    assert_eq!(writer.finish().unwrap(), bytes.len() as u64);
    bytes
}

fn events_of(mut bytes: &[u8]) -> Result<(Vec<Event>, Loss), ReadError> {
    let mut events = Vec::new();
    read(&mut bytes, &mut Stacks::default(), &mut events).map(|(_, loss)| (events, loss))
}

#[test]
fn everything_comes_back() {
    let (bytes, mut events, mut found) = (written(&one_of_each()), Vec::new(), Stacks::default());
    let loss =
        Loss { events: 4, notes: vec![FileNote::Saved { sentence: "Mind this.".into() }.into()] };
    assert_eq!(read(&mut &bytes[..], &mut found, &mut events).unwrap(), (header(), loss));
    assert_eq!(events, one_of_each());
    let stacks = stacks();
    assert_eq!((found.modules(), found.locations()), (stacks.modules(), stacks.locations()));
    assert_eq!(found.nodes(), stacks.nodes());
}

#[test]
fn a_file_cut_anywhere_gives_its_whole_blocks_and_says_so() {
    let (all, bytes) = (one_of_each(), written(&one_of_each()));
    let mut most = 0;
    for length in 0..bytes.len() {
        match events_of(&bytes[..length]) {
            Ok((events, loss)) => {
                assert!(all.starts_with(&events) && events.len() >= most);
                assert!(matches!(
                    loss.notes[0],
                    holdup_model::Note::File(FileNote::RecordingCut { .. })
                ));
                most = events.len();
            }
            Err(error) => assert!(most == 0 && error.to_string().contains("cut before"), "{error}"),
        }
    }
    assert_eq!(most, all.len());
}

#[test]
fn damage_names_its_block_and_a_newer_version_is_refused() {
    let mut bytes = written(&one_of_each());
    bytes[34] ^= 1;
    assert!(matches!(events_of(&bytes), Err(ReadError::Damaged { offset: 12, .. })));
    bytes[8] = 4;
    assert!(events_of(&bytes).unwrap_err().to_string().contains("version 4"));
}

#[test]
fn stacks_of_later_epochs_and_late_names_land_in_their_places() {
    let table = |name: &str| {
        let mut stacks = Stacks::default();
        let module = Some(stacks.add_module(Module { path: name.into(), build_id: None }));
        let unnamed = Location { module, offset: Some(1), ..Location::default() };
        stacks.add([Location::named(Space::User, name.into()), unnamed]);
        stacks
    };
    let sample = event(1, 1, EventKind::Sample { stack: StackId(2), period: Nanos(1) });
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, &header()).unwrap();
    for name in ["a", "b", "c"] {
        writer.define(&table(name)).and_then(|()| writer.event(&sample)).unwrap();
        writer.begin_epoch().unwrap();
    }
    writer
        .late_name(1, LocationId(1), &[Symbol { function: "late".into(), ..Symbol::default() }])
        .unwrap();
    writer.finish().unwrap();
    let (mut stacks, mut events) = (Stacks::default(), Vec::<Event>::new());
    read(&mut &bytes[..], &mut stacks, &mut events).unwrap();
    let names = |event: &mut Event| {
        let frames = stacks.frames(*event.kind.stack_mut().unwrap());
        frames.map(|frame| frame.function().to_string()).collect::<Vec<_>>().join(";")
    };
    assert_eq!(events.iter_mut().map(names).collect::<Vec<_>>(), ["a;a+0x1", "b;late", "c;c+0x1"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(6),
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_records_give_known_stacks_or_an_error(records in proptest::collection::vec(0..35u8, 0..60)) {
        let packed = zstd::bulk::compress(&records, 1).unwrap();
        let lengths = [packed.len(), records.len()].map(|length| (length as u32).to_le_bytes());
        let bytes = [&written(&[])[..12], lengths.as_flattened(), &packed].concat();
        let (mut stacks, mut events) = (Stacks::default(), Vec::new());
        let _ = read(&mut &bytes[..], &mut stacks, &mut events);
        for event in events {
            if let EventKind::Sample { stack, .. } | EventKind::Switch { stack, .. } = event.kind {
                prop_assert!(stack.0 as usize <= stacks.nodes().len());
            }
        }
    }
}
