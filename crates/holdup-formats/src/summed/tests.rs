use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn rows(text: &str) -> Vec<String> {
    let mut stacks = Stacks::default();
    let mut sums = Sums::new(&mut stacks);
    sums.read(Layout::of(text.as_bytes()).unwrap(), &mut text.as_bytes()).unwrap();
    let profile = sums.finish().0.profile;
    let side = |comm: &Name, stack| {
        let mark = |frame: &holdup_model::Frame<'_>| {
            if frame.location.space == Space::Kernel { "k:" } else { "" }
        };
        stacks
            .frames(stack)
            .fold(comm.to_string(), |line, at| format!("{line} {}{}", mark(&at), at.function()))
    };
    let row = |row: &WeightedStack| {
        let waker =
            row.waker.as_ref().map(|waker| format!(" by {}", side(&waker.comm, waker.stack)));
        format!("{}{} {}", side(&row.comm, row.stack), waker.unwrap_or_default(), row.value)
    };
    profile.rows.iter().map(row).collect()
}

#[test]
fn every_layout_of_offwaketime_gives_the_same_row() {
    for text in [
        "a b;main;-;schedule;--;wake;-;put;w 3",
        "Here it is; have a look at 2\na b;main;schedule_[k];--;wake_[k];put;w 1\na b;main;-;schedule;--;wake;-;put;w 2",
        "My title\n waker: w 7\n put\n --\n wake\n -- --\n schedule\n --\n main\n target: a b 8\n   3",
        "> waker: b'w'\n>\n> b'put'\n> --\n> ffffffff81 wake\n> - -\n> schedule+0x1\n> --\n> main\n> target: a b\n> 3",
    ] {
        assert_eq!(rows(text), ["a b main k:schedule by w put k:wake 3000"], "{text}");
    }
}

#[test]
fn offcputime_and_wakeuptime_name_their_threads_at_other_ends() {
    let off_cpu = ["sh [stack lost] k:ret_from_fork k:schedule 5000"];
    assert_eq!(
        rows("Look at this:\nschedule\nret_from_fork\n[Missed User Stack]\n- sh (4)\n5"),
        off_cpu
    );
    assert_eq!(
        rows("Tracing it.\n^C\nschedule\nret_from_fork\n[Missed User Stack]\nsh\n5"),
        off_cpu
    );
    assert_eq!(rows("target: t\ninner\nouter\nwaker: w\n1"), ["t by w outer inner 1000"]);
}

#[test]
fn plain_folded_stacks_have_no_unit() {
    assert_eq!(rows("java;La\\x3b::f 7\nidle 9"), ["java La;::f 7", "idle 9"]);
}

#[test]
fn a_thread_may_be_named_like_the_tools_own_messages() {
    assert_eq!(rows("Sampling at 49 Hertz\nSampling thread;a 700"), ["Sampling thread a 700"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn rounding_fractions_keeps_the_total(tenths in prop::collection::vec(10..500u64, 1..30)) {
        let line = |(row, value)| format!("app;f{row} {}.{}\n", value / 10, value % 10);
        let text: String = tenths.iter().enumerate().map(line).collect();
        let value = |row: &String| row.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
        prop_assert_eq!(rows(&text).iter().map(value).sum::<u64>(), (tenths.iter().sum::<u64>() + 5) / 10);
    }
}
