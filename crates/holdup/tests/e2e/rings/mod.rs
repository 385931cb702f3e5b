//! A ring for each group of CPUs, merged into one stream.

mod files;
mod sixteen_cpus;

use std::fs::File;
use std::process::Command;

use holdup_formats::recording::{self, Header};
use holdup_lab::{guest, live, truth, workload};
use holdup_model::{Event, EventKind, Loss, StackId, Stacks};

use crate::record::path;
use crate::run::{Run, live_on_host};
use crate::why::{alone, list, number, tracer};

const CPUS_PER_RING: &str = "HOLDUP_CPUS_PER_RING";

struct Recording {
    header: Header,
    stacks: Stacks,
    events: Vec<Event>,
    loss: Loss,
}

impl Recording {
    fn read(file: &str) -> Self {
        let (mut stacks, mut events) = (Stacks::default(), Vec::new());
        let (header, loss) =
            recording::read(&mut File::open(file).unwrap(), &mut stacks, &mut events).unwrap();
        Self { header, stacks, events, loss }
    }

    fn has_frame(&self, stack: StackId, function: &str) -> bool {
        self.stacks.frames(stack).any(|frame| frame.function().as_str() == function)
    }
}

/// `None` is the default, whatever the suite runs with.
fn with_rings(mut command: Command, cpus_per_ring: Option<&str>) -> Command {
    command.env_remove(CPUS_PER_RING).envs(cpus_per_ring.map(|cpus| (CPUS_PER_RING, cpus)));
    command
}

/// Records `relay`, and checks the stream against the order that it planted. Returns how many ran.
fn relay_comes_in_order(cpus_per_ring: Option<&str>, rounds: u64) -> u64 {
    let folder = tempfile::tempdir().unwrap();
    let file = path(&folder, "relay.holdup");
    let mut command = with_rings(tracer("record", &["--syscalls", "-o", &file]), cpus_per_ring);
    let run = Run::of(command.args(["--", &workload("relay"), &rounds.to_string()])).ok();
    let (runners, recording) = (truth(&run.stderr, "runners"), Recording::read(&file));
    assert_eq!(recording.loss.events, 0, "{}", run.stderr);
    assert!(recording.events.is_sorted_by_key(|event| event.time));
    let mut reads = 0;
    for event in &recording.events {
        let EventKind::Syscall(call) = &event.kind else { continue };
        let Some(runner) = call.comm.as_str().strip_prefix("runner-") else { continue };
        if call.name.as_str() == "read" {
            assert_eq!(runner.parse(), Ok(reads % runners), "at read {reads}");
            assert!(recording.has_frame(call.stack, "take_baton"), "at read {reads}");
            reads += 1;
        }
    }
    assert_eq!(reads, rounds * runners);
    runners
}

#[test]
fn calls_on_different_cpus_come_in_their_true_order_with_their_stacks() {
    if !live() {
        return;
    }
    let _alone = alone();
    let _cpus = (holdup_lab::kernel() != holdup_lab::Kernel::Host).then(guest::two_cpus);
    for cpus_per_ring in [Some("1"), None] {
        relay_comes_in_order(cpus_per_ring, 300);
    }
}

#[test]
fn the_marks_the_rings_own_counts_and_the_total_of_lost_events_agree() {
    if !live_on_host()
        || !holdup_lab::need(std::thread::available_parallelism().unwrap().get() > 1, "two CPUs")
    {
        return;
    }
    let _alone = alone();
    let folder = tempfile::tempdir().unwrap();
    let file = path(&folder, "lossy.holdup");
    let mut command =
        with_rings(tracer("why", &["--json", "--buffer", "4K", "-o", &file]), Some("1"));
    let report = Run::of(command.args(["--", &workload("pingpong"), "5000"])).ok().json();
    let marks = Recording::read(&file).events.into_iter().map(|event| match event.kind {
        EventKind::Lost { count } => count,
        _ => 0,
    });
    let notes = list(&report, "notes").iter().filter_map(|note| note.as_str());
    let by_ring = notes.filter_map(|note| note.split_once("Their losses: "));
    let by_ring = by_ring.flat_map(|(_, losses)| losses.split(", "));
    let by_ring = by_ring.map(|loss| loss.split(' ').next().unwrap().parse::<u64>().unwrap());
    let lost = number(&report, "lost");
    assert!(lost > 0);
    assert_eq!((marks.sum::<u64>(), by_ring.sum::<u64>()), (lost, lost), "{}", report["notes"]);
}

#[test]
fn a_group_of_no_cpus_is_refused() {
    if !live_on_host() {
        return;
    }
    Run::of(&mut with_rings(tracer("why", &["--", "true"]), Some("0"))).refused(1, CPUS_PER_RING);
}
