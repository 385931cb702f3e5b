//! Every flag and JSON key that has been released is still there.
//!
//! The lists beside this file come from the released binary. Add to them at a release, and never
//! take anything out.

use std::collections::BTreeSet;
use std::process::Command;

use holdup_lab::BIN;
use serde_json::Value;

use crate::run::{HOLDUP, Run, holdup, live_on_host};

/// Splits a list into its headings, which start with `$ `, and the words under each.
fn sections(list: &str) -> Vec<(&str, Vec<&str>)> {
    let sections = list.split("\n$ ").skip(1).map(|section| {
        let (heading, words) = section.split_once('\n').unwrap();
        (heading, words.split_whitespace().collect::<Vec<_>>())
    });
    let sections: Vec<_> = sections.collect();
    assert!(!sections.is_empty() && sections.iter().all(|(_, words)| !words.is_empty()));
    sections
}

/// Whether the parser knows the flag, or with `FLAG=WORD` that word too. Nothing is run.
fn is_accepted(command: &str, flag: &str) -> bool {
    let run = holdup(&[command, flag, "--help"]);
    run.stdout.contains("Usage:") || run.stderr.contains("a value is required")
}

/// Adds `PATH:TYPE` for each key, such as `.stacks[].comm:string`. A null has no type to keep.
fn add_keys(value: &Value, path: &str, keys: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| add_keys(item, &format!("{path}[]"), keys));
            "array"
        }
        Value::Object(members) => {
            members
                .iter()
                .for_each(|(key, member)| add_keys(member, &format!("{path}.{key}"), keys));
            "object"
        }
    };
    keys.extend([path.to_owned(), format!("{path}:{kind}")]);
}

/// Each heading of the list is a shell command that prints JSON, and the words are its keys.
fn assert_keys(list: &str) {
    let inputs = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e");
    for (script, released) in sections(list) {
        let folder = tempfile::tempdir().unwrap();
        let mut shell = Command::new("bash");
        shell.envs([("holdup", HOLDUP), ("lab", BIN), ("e2e", inputs)]).current_dir(&folder);
        let run = Run::of(shell.args(["-c", script])).ok();
        let mut keys = BTreeSet::new();
        for document in serde_json::Deserializer::from_str(&run.stdout).into_iter() {
            add_keys(&document.unwrap(), "", &mut keys);
        }
        let missing: Vec<_> = released.iter().filter(|key| !keys.contains(**key)).collect();
        assert!(missing.is_empty(), "{script}\nlacks {missing:?}\n{}", run.stderr);
    }
}

#[test]
fn every_flag_is_accepted() {
    for (command, flags) in sections(include_str!("flags.txt")) {
        let refused: Vec<_> = flags.iter().filter(|flag| !is_accepted(command, flag)).collect();
        assert!(refused.is_empty(), "{command} refuses {refused:?}");
        assert!(!is_accepted(command, "--no-such-flag"), "{command}");
    }
    assert!(!is_accepted("funcs", "--method=no-such-method"));
    assert!(
        ["-V", "--version"].iter().all(|flag| holdup(&[flag]).ok().stdout.starts_with("holdup "))
    );
}

#[test]
fn reports_of_files_have_every_key() {
    assert_keys(include_str!("keys-of-files.txt"));
}

#[test]
fn live_reports_have_every_key() {
    if live_on_host() {
        assert_keys(include_str!("keys-live.txt"));
    }
}

mod guest {
    #[test]
    fn reports_on_the_whole_system_have_every_key() {
        if holdup_lab::guest::stock() {
            super::assert_keys(include_str!("keys-in-guest.txt"));
        }
    }
}
