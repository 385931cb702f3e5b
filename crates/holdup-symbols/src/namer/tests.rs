//! Spaces and a namer together, on copies of this test program.

use std::fs;
use std::path::{Path, PathBuf};

use holdup_model::{NameNote, Note, Pid, StackId, StacksMark};

use super::*;
use crate::{Identity, Mapping, Spaces};

/// Above the largest id that the kernel gives.
const NOBODY: Pid = Pid(5_000_000);

#[inline(never)]
fn planted() -> u64 {
    std::hint::black_box(planted as *const () as u64)
}

struct Run {
    spaces: Spaces,
    stacks: Stacks,
    mark: StacksMark,
    namer: Namer,
    is_new_epoch: bool,
}

impl Run {
    fn new() -> Self {
        Self {
            spaces: Spaces::live(),
            stacks: Stacks::default(),
            mark: StacksMark::default(),
            namer: Namer::default(),
            is_new_epoch: false,
        }
    }

    /// Maps a copy of this program where the program itself is, and takes a frame in it.
    fn frame_in(&mut self, copy: &Path) -> StackId {
        let own = Mapping::parse_all(&fs::read("/proc/self/maps").unwrap());
        let code = own.into_iter().find(|m| (m.start..m.end).contains(&planted())).unwrap();
        let mapping = Mapping { path: copy.into(), identity: Identity::Unknown, ..code };
        self.spaces.map(NOBODY, mapping);
        self.frame_at(NOBODY, planted())
    }

    fn frame_at(&mut self, pid: Pid, address: u64) -> StackId {
        let location = self.spaces.locate(pid, address, false, &mut self.stacks);
        self.stacks.add([location])
    }

    fn exit_all(&mut self) {
        self.spaces.retain(|_| false);
        self.spaces.close_unused();
    }

    fn pass_on(&mut self) -> Absorbed {
        let additions = self.stacks.since(&mut self.mark);
        let update = self.spaces.stack_update(additions);
        self.namer.absorb(update.at_edges(std::mem::take(&mut self.is_new_epoch), false))
    }

    fn end_epoch(&mut self) -> Stacks {
        self.pass_on();
        let ended = std::mem::take(&mut self.stacks);
        self.spaces.end_epoch(&ended);
        (self.mark, self.is_new_epoch) = (StacksMark::default(), true);
        ended
    }

    fn function(&self, stack: StackId) -> String {
        self.namer.stacks().frames(stack).next().unwrap().function().to_string()
    }
}

fn copy_of_this_program() -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("program");
    fs::copy("/proc/self/exe", &path).unwrap();
    (folder, path)
}

fn is_open(path: &Path) -> bool {
    let links = fs::read_dir("/proc/self/fd").unwrap().flatten();
    links.filter_map(|link| fs::read_link(link.path()).ok()).any(|target| target == path)
}

#[test]
fn a_file_stays_open_until_its_mappings_have_gone_and_its_frames_are_named() {
    let ((_folder, path), mut run) = (copy_of_this_program(), Run::new());
    let stack = run.frame_in(&path);
    run.spaces.close_unused();
    run.exit_all();
    assert!(is_open(&path));
    run.pass_on();
    assert!(run.function(stack).ends_with("::planted") && !is_open(&path));

    assert_eq!(run.frame_in(&path), stack, "a second run is the same module");
    run.pass_on();
    assert!(is_open(&path));
    run.exit_all();
    run.pass_on();
    assert!(!is_open(&path));
}

#[test]
fn a_stack_that_is_carried_into_later_epochs_keeps_the_names_of_its_closed_file() {
    let ((folder, path), mut run) = (copy_of_this_program(), Run::new());
    let mut stack = run.frame_in(&path);
    run.exit_all();
    drop(folder);
    for epoch in 1..4 {
        let ended = run.end_epoch();
        stack = run.stacks.import(&ended, stack);
        assert!(run.pass_on().ended_epoch.is_some() && run.namer.epoch() == epoch);
        assert!(run.function(stack).ends_with("::planted"));
    }
}

#[test]
fn a_file_that_is_overwritten_before_it_is_read_gives_no_names() {
    let ((_folder, path), mut run) = (copy_of_this_program(), Run::new());
    let stack = run.frame_in(&path);
    fs::write(&path, [fs::read(&path).unwrap(), vec![0]].concat()).unwrap();
    run.pass_on();
    assert!(run.function(stack).starts_with("program+0x"));
    assert!(matches!(run.namer.loss().notes[..], [Note::Name(NameNote::Overwritten { .. })]));
}

#[test]
fn a_perf_map_that_is_written_at_exit_names_the_frames_of_every_epoch() {
    let (mut run, pid) = (Run::new(), Pid(std::process::id()));
    let (path, identity) = ("//anon".into(), Identity::Unknown);
    run.spaces.map(pid, Mapping { start: 0x1000, end: 0x2000, offset: 0, path, identity });
    run.frame_at(pid, 0x1004);
    run.end_epoch();
    let stack = run.frame_at(pid, 0x1104);
    assert!(run.pass_on().late.is_empty() && run.function(stack).ends_with("+0x1104"));

    let map = PathBuf::from(format!("/tmp/perf-{pid}.map"));
    fs::write(&map, "1000 10 early\n1100 10 later\n").unwrap();
    run.exit_all();
    let late = run.pass_on().late;
    fs::remove_file(&map).unwrap();
    let late: Vec<_> =
        late.iter().map(|it| (it.epoch, it.location.0, it.symbols[0].function.as_str())).collect();
    assert_eq!(late, [(0, 0, "early"), (1, 0, "later")]);
    assert_eq!(run.function(stack), "later");
}
