//! The merge against simulated hooks, which run a step at a time, also between the reader's own steps.

use std::cell::RefCell;
use std::rc::Rc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::merge::{Head, Merge, Next, Ring};

#[derive(Clone, Copy)]
struct Record {
    head: Head,
    /// The machine's clock when the hook read it, and when the hook committed.
    began: u64,
    ended: u64,
}

#[derive(Clone, Copy, Default)]
enum Hook {
    #[default]
    Idle,
    HasTime(u64),
    HasReserved(usize),
}

#[derive(Default)]
struct Machine {
    clock: u64,
    rings: Vec<Vec<Record>>,
    /// Hook n uses the ring at its remainder.
    hooks: [Hook; 8],
    /// Which hook takes each step, last first. `None` lets the reader take one.
    script: Vec<Option<usize>>,
}

impl Machine {
    fn step(&mut self, hook: usize) {
        self.clock += 1;
        let count = self.rings.len();
        let ring = &mut self.rings[hook % count];
        self.hooks[hook] = match self.hooks[hook] {
            Hook::Idle => Hook::HasTime(self.clock),
            Hook::HasTime(began) => {
                ring.push(Record { head: Head::Uncommitted, began, ended: u64::MAX });
                Hook::HasReserved(ring.len() - 1)
            }
            Hook::HasReserved(index) => {
                let record = &mut ring[index];
                let committed = Head::Committed { time: record.began };
                record.head =
                    if self.clock.is_multiple_of(7) { Head::Discarded } else { committed };
                record.ended = self.clock;
                Hook::Idle
            }
        };
    }

    fn run_until_the_readers_turn(&mut self) {
        while let Some(Some(hook)) = self.script.pop() {
            self.step(hook);
        }
    }
}

struct Simulated {
    machine: Rc<RefCell<Machine>>,
    index: usize,
    position: usize,
}

impl Simulated {
    fn record(&self) -> Record {
        self.machine.borrow().rings[self.index][self.position]
    }
}

impl Ring for Simulated {
    fn end(&self) -> u64 {
        self.machine.borrow_mut().run_until_the_readers_turn();
        self.machine.borrow().rings[self.index].len() as u64
    }

    fn position(&self) -> u64 {
        self.position as u64
    }

    fn head(&self) -> Head {
        self.machine.borrow_mut().run_until_the_readers_turn();
        self.record().head
    }

    fn advance(&mut self) {
        self.position += 1;
    }
}

fn machine(rings: usize, script: Vec<Option<usize>>) -> (Rc<RefCell<Machine>>, Merge<Simulated>) {
    let machine = Machine { rings: vec![Vec::new(); rings], script, ..Machine::default() };
    let machine = Rc::new(RefCell::new(machine));
    let ring = |index| Simulated { machine: Rc::clone(&machine), index, position: 0 };
    let merge = Merge::new((0..rings).map(ring));
    (machine, merge)
}

/// The records that can be read now, and whether the merge then waits.
fn read(merge: &mut Merge<Simulated>) -> (Vec<Record>, bool) {
    let mut records = Vec::new();
    loop {
        match merge.advance() {
            Next::Record(ring) => records.push(ring.record()),
            Next::Waiting => return (records, true),
            Next::Empty => return (records, false),
        }
    }
}

fn times(merge: &mut Merge<Simulated>) -> (Vec<u64>, bool) {
    let (records, is_waiting) = read(merge);
    (records.iter().map(|record| record.began).collect(), is_waiting)
}

fn steps(machine: &RefCell<Machine>, hooks: &[usize]) {
    hooks.iter().for_each(|&hook| machine.borrow_mut().step(hook));
}

#[test]
fn an_idle_ring_holds_nothing_up() {
    let (machine, mut merge) = machine(3, Vec::new());
    steps(&machine, &[1, 1, 1, 0, 0, 0]);
    assert_eq!(times(&mut merge), (vec![1, 4], false));
}

#[test]
fn an_uncommitted_record_holds_up_the_effects_of_what_is_behind_it() {
    let (machine, mut merge) = machine(2, Vec::new());
    steps(&machine, &[0, 0, 2, 2, 2, 1, 1, 1]);
    assert_eq!(times(&mut merge), (vec![], true));
    steps(&machine, &[0]);
    assert_eq!(times(&mut merge), (vec![1, 3, 6], false));
}

#[test]
fn a_record_that_is_given_up_frees_the_rest() {
    let (machine, mut merge) = machine(2, Vec::new());
    steps(&machine, &[0, 0, 2, 2, 2, 1, 1, 1]);
    assert_eq!(times(&mut merge), (vec![], true));
    merge.give_up_waiting();
    assert_eq!(times(&mut merge), (vec![3, 6], false));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

    /// Whatever a hook causes begins after that hook has ended.
    #[test]
    fn every_record_comes_once_and_before_all_that_it_can_have_caused(
        rings in 1..=8usize,
        script in prop::collection::vec(prop::option::weighted(0.85, 0..8usize), 0..600),
    ) {
        let (machine, mut merge) = machine(rings, script);
        let mut merged = Vec::new();
        while !machine.borrow().script.is_empty() {
            merged.extend(read(&mut merge).0);
        }
        for hook in 0..8 {
            while !matches!(machine.borrow().hooks[hook], Hook::Idle) {
                steps(&machine, &[hook]);
            }
        }
        let (rest, is_waiting) = read(&mut merge);
        prop_assert!(!is_waiting);
        merged.extend(rest);

        let mut latest = 0;
        for record in &merged {
            prop_assert!(record.ended > latest, "{} came after {latest}", record.began);
            latest = latest.max(record.began);
        }
        let sent = machine.borrow().rings.concat();
        let sorted = |records: &[Record]| {
            let kept = records.iter().filter(|record| record.head != Head::Discarded);
            let mut times: Vec<_> = kept.map(|record| record.began).collect();
            times.sort_unstable();
            times
        };
        prop_assert_eq!(merged.len(), sorted(&sent).len());
        prop_assert_eq!(sorted(&merged), sorted(&sent));
    }
}
