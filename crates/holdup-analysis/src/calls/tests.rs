//! Calls with known answers. Times are in microseconds.

use holdup_model::{Scope, Tally};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

struct Trace {
    profiler: Profiler,
    cpu: u32,
    tid: Option<u32>,
    level: Level,
}

impl Trace {
    fn new(tid: Option<u32>) -> Self {
        let detail = Detail { split: Some(Split::Cpu), tree: true, slowest: true };
        Self { profiler: Profiler::new(detail), cpu: 0, tid, level: Level::Task }
    }

    fn on(&mut self, cpu: u32) -> &mut Self {
        self.cpu = cpu;
        self
    }

    fn push(&mut self, time: u64, kind: CallKind) -> &mut Self {
        let (time, cpu, tid) = (Some(Timestamp(time * 1000)), Cpu(self.cpu), self.tid.map(Tid));
        self.profiler.event(&CallEvent { time, cpu, tid, level: self.level, kind });
        self
    }

    fn enter(&mut self, time: u64, depth: u32, name: &str) -> &mut Self {
        let function = self.profiler.function(name.as_bytes());
        self.push(time, CallKind::Enter { function, depth: Some(depth) })
    }

    fn leaf(&mut self, time: u64, depth: u32, name: &str, length: u64) -> &mut Self {
        let function = self.profiler.function(name.as_bytes());
        self.push(time, CallKind::Leaf { function, depth: Some(depth), duration: us(length) })
    }

    fn exit(&mut self, time: u64, depth: u32, name: &str, length: u64) -> &mut Self {
        let function = (!name.is_empty()).then(|| self.profiler.function(name.as_bytes()));
        self.push(time, CallKind::Exit { function, depth: Some(depth), duration: us(length) })
    }

    fn switch(&mut self, time: u64, prev: u32, next: u32) -> &mut Self {
        self.push(time, CallKind::Switch { prev: Tid(prev), next: Tid(next) })
    }

    fn banner(&mut self, prev: u32, next: u32) -> &mut Self {
        self.push(0, CallKind::Banner { prev: Tid(prev), next: Tid(next) })
    }

    fn row(&self, name: &str) -> Tally {
        self.profiler.table().rows[name].clone()
    }

    fn cut(&self) -> Vec<(String, u64)> {
        self.profiler.table().cut.iter().map(|(name, cut)| (name.to_string(), cut.calls)).collect()
    }
}

fn us(micros: u64) -> Option<Nanos> {
    Some(Nanos::from_micros(micros))
}

#[test]
fn a_call_that_sleeps_and_migrates_is_one_call() {
    let mut trace = Trace::new(Some(7));
    trace.enter(0, 0, "read").leaf(1, 1, "copy", 2).switch(5, 7, 0);
    trace.on(1).switch(20, 0, 7).exit(23, 0, "read", 23);
    let read = trace.row("read");
    assert_eq!((read.hits, read.total, read.own), (1, us(23), us(21)));
    assert_eq!((read.on_cpu(), read.off_cpu), (us(8), us(15)));
    assert!(trace.profiler.table().parts[&Scope::Cpu(Cpu(1))].contains_key("read"));
}

#[test]
fn calls_between_the_switch_event_and_the_switch_itself_do_not_end_the_sleep() {
    for tid in [Some(7), None] {
        let mut trace = Trace::new(tid);
        trace.enter(0, 0, "read").enter(1, 1, "__traceiter_sched_switch").switch(2, 7, 8);
        trace.exit(3, 1, "", 2).banner(7, 8).tid = tid.and(Some(8));
        trace.switch(52, 8, 7).banner(8, 7).tid = tid;
        assert_eq!(trace.exit(60, 0, "", 60).row("read").off_cpu, us(50));
    }
}

#[test]
fn a_migration_is_followed_without_the_task_column() {
    let mut trace = Trace::new(None);
    for (from, to, name) in [(0, 1, "schedule"), (1, 0, "")] {
        trace.on(from).enter(0, 0, "read").enter(0, 1, "schedule");
        trace.on(to).leaf(0, 2, "finish_task_switch", 1).exit(0, 1, name, 90).exit(0, 0, "", 100);
    }
    let read = trace.row("read");
    assert_eq!((read.hits, read.total, read.off_cpu), (2, us(200), us(178)));
    assert_eq!(trace.cut(), []);
}

#[test]
fn a_wrongly_joined_cpu_is_parted_again() {
    let mut trace = Trace::new(None);
    trace.enter(0, 0, "a").enter(0, 1, "f").on(1).exit(0, 1, "f", 5);
    trace.on(1).leaf(0, 0, "b", 1).on(0).exit(0, 0, "", 9);
    assert_eq!((trace.row("a").total, trace.row("b").hits), (us(9), 1));
}

#[test]
fn banners_keep_threads_apart_and_an_untimed_sleep_stays_unknown() {
    let mut trace = Trace::new(None);
    trace.enter(0, 0, "poll").banner(1, 2).enter(0, 0, "read").leaf(0, 1, "schedule", 3);
    trace.exit(0, 0, "", 4).banner(2, 1).exit(0, 0, "", 50);
    assert_eq!((trace.row("poll").total, trace.row("poll").off_cpu), (us(50), None));
    assert_eq!((trace.row("read").on_cpu(), trace.row("read").off_cpu), (us(1), us(3)));
}

#[test]
fn recursion_counts_once_even_if_the_outer_call_is_cut() {
    let mut trace = Trace::new(Some(1));
    trace.enter(0, 0, "f").enter(1, 1, "g").enter(2, 2, "f").leaf(3, 3, "f", 2);
    trace.exit(8, 2, "", 6).exit(9, 1, "", 8);
    assert_eq!((trace.row("f").hits, trace.row("f").total), (2, us(6)));
    assert_eq!(trace.profiler.table().cut["f"], Cut { calls: 1, longest: Nanos(9000) });
    trace.exit(10, 0, "", 10);
    let f = trace.row("f");
    assert_eq!((f.hits, f.total, f.own, f.min(), f.max()), (3, us(10), us(8), us(2), us(10)));
}

#[test]
fn interrupts_are_in_time_but_not_in_self_or_on_cpu() {
    let mut trace = Trace::new(Some(1));
    trace.switch(0, 0, 1).enter(0, 0, "outer").enter(0, 1, "f");
    trace.leaf(10, 2, "__sysvec_apic_timer_interrupt", 5);
    trace.push(20, CallKind::InterruptEntry(Level::Softirq)).leaf(21, 2, "net_rx_action", 3);
    trace.push(30, CallKind::InterruptExit).level = Level::Hardirq;
    trace.leaf(40, 2, "handler", 1).level = Level::Task;
    trace.exit(100, 1, "", 100).exit(100, 0, "", 100);
    let f = trace.row("f");
    assert_eq!((f.total, f.own, f.on_cpu(), f.interrupts), (us(100), us(84), us(84), us(16)));
    assert_eq!(trace.row("outer").on_cpu(), us(84));
    assert_eq!(trace.row("net_rx_action").on_cpu(), us(3));
}

#[test]
fn nothing_is_paired_across_a_gap() {
    let mut trace = Trace::new(Some(1));
    trace.enter(0, 0, "f").push(1, CallKind::Lost).exit(2, 0, "", 1);
    trace.exit(3, 0, "g", 1).leaf(4, 0, "h", 1);
    let table = trace.profiler.table();
    assert_eq!((table.rows.len(), table.loss.notes.len()), (1, 1));
    assert_eq!(trace.cut(), [("".into(), 1), ("f".into(), 1), ("g".into(), 1)]);
}

#[test]
fn ends_alone_are_whole_calls() {
    let mut trace = Trace::new(Some(1));
    trace.exit(0, 2, "f", 5).exit(0, 1, "g", 7).exit(0, 0, "f", 10).exit(0, 0, "f", 10);
    let f = trace.row("f");
    assert_eq!((f.hits, f.total, f.own, trace.cut()), (3, us(20), None, vec![]));
}

#[test]
fn the_slowest_calls_keep_their_callers() {
    let mut trace = Trace::new(Some(1));
    for (caller, length) in [("a", 2), ("b", 9), ("a", 1), ("a", 4)] {
        trace.enter(0, 0, caller).leaf(0, 1, "f", length).exit(0, 0, "", length);
    }
    let table = trace.profiler.table();
    let lengths: Vec<_> = table.slowest["f"].iter().map(|call| call.length.micros()).collect();
    let stack = table.stacks.frames(table.slowest["f"][0].stack).map(|f| f.function().to_string());
    assert_eq!((lengths, stack.collect::<Vec<_>>()), (vec![9, 4, 2], vec!["b".into(), "f".into()]));
}

const NAMES: [&str; 5] = ["a", "b", "c", "schedule", "do_IRQ"];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn totals_add_up(steps in prop::collection::vec((0..3u8, 0..3usize, 1..50u64), 0..200)) {
        let mut trace = Trace::new(Some(1));
        let (mut now, mut slept, mut open) = (0, 0, vec![(0, 0)]);
        let mut inside = [0; 3];
        trace.switch(0, 0, 1).enter(0, 0, "a");
        let last_steps = std::iter::repeat_n((3, 0, 1), steps.len() + 1);
        for (step, function, time) in steps.into_iter().chain(last_steps) {
            if open.is_empty() {
                break;
            }
            (0..3).filter(|&f| open.iter().any(|call| call.0 == f)).for_each(|f| inside[f] += time);
            now += time;
            if step == 0 {
                trace.enter(now, open.len() as u32, NAMES[function]);
                open.push((function, now));
            } else if step == 1 {
                trace.switch(now - time, 1, 0).on(function as u32).switch(now, 0, 1);
                slept += time;
            } else if open.len() > 1 || step == 3 {
                let start = open.pop().unwrap().1;
                trace.exit(now, open.len() as u32, "", now - start);
            }
        }
        let table = trace.profiler.table();
        prop_assert_eq!(table.rows["a"].off_cpu, us(slept));
        prop_assert_eq!(table.rows.values().map(|row| row.own).sum::<Option<Nanos>>(), us(now));
        prop_assert_eq!(Some(table.tree.iter().map(|path| path.own).sum()), us(now));
        for (name, time) in NAMES.iter().zip(inside).filter(|(_, time)| *time > 0) {
            prop_assert_eq!(table.rows[*name].total, us(time));
        }
    }

    #[test]
    fn every_entry_is_a_hit_or_cut_whatever_the_order(
        steps in prop::collection::vec((0..8u8, 0..3u32, 0..4u32, 0..5usize, any::<bool>()), 0..200),
    ) {
        let mut trace = Trace::new(None);
        let (mut entries, mut exits) = (1, 0);
        trace.leaf(0, 0, "a", 1);
        for (step, cpu, depth, name, with_tid) in steps {
            trace.on(cpu).tid = with_tid.then_some(depth);
            entries += u64::from(step < 2);
            exits += u64::from(step == 2);
            match step {
                0 => trace.enter(1, depth, NAMES[name]),
                1 => trace.leaf(2, depth, NAMES[name], 3),
                2 => trace.exit(3, depth, NAMES[name], 2),
                3 => trace.switch(4, depth, cpu),
                4 => trace.banner(depth, name as u32),
                5 => trace.push(5, CallKind::InterruptEntry(Level::Hardirq)),
                6 => trace.push(6, CallKind::InterruptExit),
                _ => trace.push(7, CallKind::Lost),
            };
        }
        let table = trace.profiler.table();
        let hits: u64 = table.rows.values().map(|row| row.hits).sum();
        let counted = hits + table.cut.values().map(|cut| cut.calls).sum::<u64>();
        prop_assert!((entries..=entries + exits).contains(&counted));
    }
}
