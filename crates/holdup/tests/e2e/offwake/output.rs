//! bcc's layouts and the other formats, with names that try to break them.

use std::fs;
use std::process::{Command, Stdio};

use holdup_lab::{installed, workload};

use super::live_on_host;
use crate::run::{HOLDUP, Run, holdup};

fn pipe_waits(flags: &[&str]) -> Run {
    holdup(&[&["offwake"], flags, &["--", &workload("waits"), "pipe"]].concat()).ok()
}

/// Asserts that the pieces come in this order.
#[track_caller]
fn assert_order(text: &str, pieces: &[&str]) {
    let rest = pieces.iter().try_fold(text, |rest, piece| Some(rest.split_once(piece)?.1));
    assert!(rest.is_some(), "{pieces:?} in\n{text}");
}

fn record<'a>(text: &'a str, separator: &str, with: &[&str]) -> &'a str {
    text.rsplit(separator).find(|record| with.iter().all(|word| record.contains(word))).unwrap()
}

#[test]
fn folded_lines_are_those_of_bcc() {
    if !live_on_host() {
        return;
    }
    let run = pipe_waits(&["-fd"]);
    let line = record(&run.stdout, "\n", &["take_byte", "give_byte"]);
    let pieces = [
        "waits;_start;",
        ";take_byte;read;-;entry_",
        ";__schedule;--;try_to_wake_up;",
        ";-;write;give_byte;",
        ";producer ",
    ];
    assert_order(line, &pieces);
    assert!(
        run.stdout
            .lines()
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .is_sorted()
    );
    assert!(
        run.stderr.ends_with("Lost: 0 events. Whole stacks: 100.0% of the time.\n"),
        "{}",
        run.stderr
    );

    assert!(!pipe_waits(&["-f", "--no-waker"]).stdout.contains("--"));
    let by_waker = pipe_waits(&["-f", "--by-waker"]).stdout;
    assert_order(
        record(&by_waker, "\n", &["give_byte"]),
        &["producer;clone", ";give_byte;", ";try_to_wake_up;waits "],
    );
}

#[test]
fn records_of_several_lines_are_those_of_bcc() {
    if !live_on_host() {
        return;
    }
    let text = pipe_waits(&[]).stdout;
    let pieces = [
        "    waker:           producer ",
        "\n    give_byte\n",
        "\n    try_to_wake_up\n    --               --\n    __schedule\n",
        "\n    take_byte\n",
        "\n    _start\n    target:          waits ",
        "\n        ",
    ];
    assert_order(record(&text, "\n\n", &["take_byte", "give_byte"]), &pieces);
    assert!(text.ends_with("Lost: 0 events. Whole stacks: 100.0% of the time.\n"));

    let text = pipe_waits(&["--no-waker", "-v"]).stdout;
    assert_order(
        record(&text, "\n\n", &["take_byte"]),
        &["    ffffffff", " __schedule\n", " main\n", "    -                waits ("],
    );
}

#[test]
fn hostile_thread_names_stay_text_in_every_format() {
    if !(live_on_host() && installed("xmllint")) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let [text, folded, svg] = ["o.txt", "o.folded", "o.svg"]
        .map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    let run = holdup(&[
        "offwake",
        "--json",
        "-o",
        &text,
        "-o",
        &folded,
        "-o",
        &svg,
        "--",
        &workload("waits"),
        "names",
    ])
    .ok();
    let json = run.json();
    assert!(Command::new("xmllint").args(["--noout", "--nonet", &svg]).status().unwrap().success());
    let [text, folded, svg] = [text, folded, svg].map(|path| fs::read_to_string(path).unwrap());
    let names = [
        (r"a\x95z", r"a\x95z"),
        ("two\nlines", r"two\x0alines"),
        ("semi;colon", "semi;colon"),
        ("\x1b[31mred", r"\x1b[31mred"),
        ("</script>", "</script>"),
        ("x-1 [002]", "x-1 [002]"),
        ("y-", "y-"),
    ];
    for (name, shown) in names {
        assert!(
            json["stacks"].as_array().unwrap().iter().any(|row| row["comm"] == name),
            "{name:?}"
        );
        assert!(text.contains(&format!("\n    target:          {shown} ")), "{name:?}");
        assert!(
            folded.lines().any(|line| line.starts_with(&(shown.replace(';', r"\x3b") + ";"))),
            "{name:?}"
        );
    }
    assert!(![&text, &folded, &svg].iter().any(|output| output.contains('\x1b')));
    assert!(svg.contains("<title>&lt;/script&gt; (") && svg.contains("<title>\\x23 hash\u{a0}1 ("));
}

#[test]
fn the_flame_graph_has_the_waker_on_top_in_another_colour() {
    if !live_on_host() {
        return;
    }
    let file = tempfile::Builder::new().suffix(".svg").tempfile().unwrap();
    pipe_waits(&["--state", "1", "-o", file.path().to_str().unwrap()]);
    let svg = fs::read_to_string(file.path()).unwrap();
    let box_of = |name: &str| {
        let rect = svg.split_once(&format!("<title>{name} (")).unwrap().1;
        let after = |key, end| rect.split_once(key).unwrap().1.split(end).next().unwrap();
        let colour: Vec<u8> =
            after("rgb(", ')').split(',').map(|part| part.parse().unwrap()).collect();
        (after("%\" y=\"", '"').parse::<f64>().unwrap(), colour[1] > colour[2])
    };
    let (sleeper, waker) = (box_of("take_byte"), box_of("give_byte"));
    assert!(waker.0 < sleeper.0 && waker.1 && !sleeper.1, "{sleeper:?} {waker:?}");
}

#[test]
fn a_terminal_gets_a_status_line_and_a_closed_pipe_no_complaint() {
    if !(live_on_host() && installed("script")) {
        return;
    }
    let command = format!("{HOLDUP} offwake -- sleep 0.5");
    let terminal =
        Run::of(Command::new("script").args(["-qec", &command, "/dev/null"]).env("TERM", "xterm"))
            .ok();
    assert!(terminal.stdout.contains("events lost; Ctrl-C to stop"), "{}", terminal.stdout);

    let mut child = Command::new(HOLDUP)
        .args(["offwake", "--", "sleep", "0.1"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    assert_eq!(Run::finish(child).ok().stderr, "");
}
