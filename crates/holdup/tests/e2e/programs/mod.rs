//! `holdup why` on real programs, each with a planted cause. What counts is the first cause of the text.

mod commands;
mod event_loops;
mod guest;
mod postgres;
mod proxy;
mod requests;

use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use crate::run::Run;
use crate::why::{alone, tracer};

/// Runs the words under `why`, ahead of whatever else the machine is doing.
fn explain(flags: &[&str], words: &[&str]) -> Run {
    explain_with(flags, words, |_| {})
}

fn explain_with(flags: &[&str], words: &[&str], prepare: impl FnOnce(&mut Command)) -> Run {
    let mut command = tracer("why", flags);
    prepare(command.args(["--", "chrt", "--rr", "1"]).args(words));
    let _alone = alone();
    Run::of(&mut command)
}

/// Asserts that the first cause's line says all of these things, and returns it with its chain.
#[track_caller]
fn leads_with(run: &Run, phrases: &[&str]) -> String {
    println!("{}", run.stdout);
    let mut lines = run.stdout.lines().skip_while(|line| !line.is_empty()).skip(1);
    let title = lines.next().unwrap_or_else(|| panic!("{}", run.stderr));
    assert!(phrases.iter().all(|phrase| title.contains(phrase)), "{phrases:?}\n{}", run.stderr);
    let chain = lines.take_while(|line| line.starts_with("        "));
    [title].into_iter().chain(chain).collect::<Vec<_>>().join("\n")
}

/// The first cause's share, in percent.
fn share(cause: &str) -> u32 {
    cause.trim_start().split('%').next().unwrap().parse().unwrap()
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let now_or_soon = |_| {
        holds() || {
            std::thread::sleep(Duration::from_millis(20));
            false
        }
    };
    assert!((0..3000).any(now_or_soon), "it never came about");
}

fn wait_for_port(port: u16) {
    wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
}
