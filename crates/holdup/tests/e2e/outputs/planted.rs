//! Pages whose every number is planted. holdup-render/page/test/planted.js reads them.

use std::fmt::Write;
use std::fs;

use super::page::{browse, can_browse};
use crate::record::path;
use crate::run::holdup;

/// Twelve times, `app` waits 6 ms for `worker` and then 4 ms for the CPU that `hog` has.
/// Forty other threads make the timeline taller than its view.
fn stalls() -> String {
    let mut text = String::new();
    let mut line =
        |(comm, tid): (&str, u32), cpu: u32, micros: u32, event: &str, frames: &[&str]| {
            writeln!(text, "{comm} {tid} [{cpu}] 1.{micros:06}: {event}").unwrap();
            frames.iter().for_each(|frame| writeln!(text, "\t1000 {frame}").unwrap());
        };
    let switch = |prev: (&str, u32), state: char, next: (&str, u32)| {
        format!(
            "sched:sched_switch: {}:{} [120] {state} ==> {}:{} [120]",
            prev.0, prev.1, next.0, next.1
        )
    };
    let (app, worker, hog) = (("app", 10), ("worker", 11), ("hog", 12));
    for start in (0..12).map(|round| round * 11_000) {
        line(app, 0, start, &switch(app, 'S', worker), &["read (/app)", "main (/app)"]);
        for sample in 1..6 {
            let frames = ["memcpy (/lib/libc.so.6)", "crunch (/app)", "main (/app)"];
            line(worker, 0, start + sample * 1000, "1000000 cpu-clock:", &frames);
        }
        let waking = "sched:sched_waking: comm=app pid=10 prio=120 target_cpu=000";
        line(worker, 0, start + 6000, waking, &[]);
        line(worker, 0, start + 6000, &switch(worker, 'R', hog), &[]);
        line(hog, 0, start + 10_000, &switch(hog, 'R', app), &[]);
    }
    for tid in 100..140 {
        let (prev, next) = (("other", tid), ("other", tid + 1));
        line(prev, 1, 132_000 + tid, &switch(prev, 'S', next), &[]);
    }
    text
}

/// One stack of 10 ms that is 80 frames deep, and 150 flat ones of 1 to 150 us.
fn deep() -> String {
    let levels: Vec<_> = (0..80).map(|level| format!("level{level}")).collect();
    let waker = |number| if number == 7 { "early" } else { "late" };
    let flat =
        (1..=150).map(|number| format!("app;flat{number};--;wake;{} {number}\n", waker(number)));
    format!("app;{};--;wake;late 10000\n", levels.join(";")) + &flat.collect::<String>()
}

const SYSCALLS: &str = "\
1.000 ( 9.000 ms): app/7 close(fd: 3) = 0
11.000 ( 2.000 ms): app/7 open(name: 1) = -1 ENOENT (No such file or directory)
14.000 ( 2.000 ms): app/7 open(name: 1) = -1 ENOENT (No such file or directory)
17.000 ( 1.000 ms): app/7 read(fd: 3) = -1 EAGAIN (Resource temporarily unavailable)
";

#[test]
fn the_page_says_what_the_text_says_and_works_by_keyboard() {
    if !can_browse() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let inputs = [
        ("stalls.html", stalls(), &["--thread", "app"][..]),
        ("deep.html", deep(), &[]),
        ("deep.svg", deep(), &[]),
        ("syscalls.html", SYSCALLS.into(), &[]),
    ];
    browse(&inputs.map(|(name, text, flags)| {
        let [input, page] = ["input", name].map(|name| path(&folder, name));
        fs::write(&input, text).unwrap();
        holdup(&[&["report", &input, "-o", &page], flags].concat()).ok();
        page
    }));
}
