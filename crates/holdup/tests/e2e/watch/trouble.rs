//! A full disk, a kill, a full folder and too much load.

use super::*;
use crate::why::number;

#[test]
fn a_full_disk_loses_nothing_once_it_has_room_again() {
    if !live_with_duckdb() {
        return;
    }
    let (mount, mut service) = (tempfile::tempdir().unwrap(), service());
    let mut command = Command::new("unshare");
    let script = r#"mount -t tmpfs -o size=64M small "$0" && exec "$@""#;
    command.args(["--mount", "sh", "-c", script]).arg(mount.path()).arg(HOLDUP);
    let flags =
        format!("-p {} --max-overhead 100 --every 300ms --trigger 300ms --last 1s", service.pid());
    let mut watch = watch_with(&mut command, mount.path(), &flags);
    let folder = PathBuf::from(format!("/proc/{}/root{}", watch.pid(), mount.path().display()));
    wait_for_a_whole_period(&folder);

    assert!(fs::write(folder.join("filler"), vec![1; 64 << 20]).is_err());
    watch.wait_for("No space left on device");
    let before = files(&folder, "parquet");
    service.order("sleep 400");
    watch.wait_for("when the disk takes it");
    assert_eq!((files(&folder, "parquet"), files(&folder, "holdup")), (before, Vec::new()));
    fs::remove_file(folder.join("filler")).unwrap();
    watch.wait_for("the disk takes files again");
    wait_for_a_whole_period(&folder);

    let planted = "SELECT sum(ns) AS ns FROM causes WHERE function = 'plant_sleep'";
    let [gaps, planted] = ask(&folder, [GAPS, planted]);
    assert!(
        gaps[0]["gaps"] == 0 && number(&planted[0], "ns") >= 390_000_000,
        "{gaps:?} {planted:?}"
    );
    let recording = &files(&folder, "holdup")[0];
    let report = Run::of(Command::new(HOLDUP).args(["report", "--busy"]).arg(recording)).ok();
    assert!(report.stdout.contains("plant_sleep"), "{}", report.stdout);
    assert!(!watch.stop().contains("lost the"));
}

#[test]
fn a_kill_leaves_whole_files_within_the_bound_and_the_next_run_says_so() {
    if !live_with_duckdb() {
        return;
    }
    let (folder, service) = (tempfile::tempdir().unwrap(), service());
    let (folder, flags) = (folder.path(), "--every 100ms --keep 64K");
    fs::write(folder.join("notes.txt"), vec![0; 100_000]).unwrap();
    let first = watch(&service, folder, flags);
    let mut second = Command::new(HOLDUP);
    second.args(["watch", "-p", &service.pid(), "--dir"]).arg(folder);
    Run::of(&mut second).refused(1, "another holdup watch");
    until(|| !files(folder, "parquet").is_empty(), || first.said());
    let oldest = files(folder, "parquet").remove(0);
    until(|| !oldest.exists(), || first.said());
    drop(first);

    let tables = files(folder, "parquet");
    assert!(tables.iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() <= 64 << 10);
    let [gaps] = ask(folder, [GAPS]);
    assert_eq!((number(&gaps[0], "periods"), &gaps[0]["gaps"]), (tables.len() as u64, &0.into()));
    assert!(tables.len() > 1 && folder.join("notes.txt").exists());
    assert!(watch(&service, folder, flags).stop().contains("The last run was killed"));
    assert!(!watch(&service, folder, flags).stop().contains("killed"));
}

#[test]
fn tracing_pauses_under_load_and_resumes_after_it() {
    if !live_with_duckdb() {
        return;
    }
    let (folder, mut service) = (tempfile::tempdir().unwrap(), service());
    let flags = format!("-p {} --every 1s --trigger 400ms --last 1s", service.pid());
    let mut watch = watch_with(&mut Command::new(HOLDUP), folder.path(), &flags);
    for (order, phrase) in
        [("storm 300", "paused: the overhead was"), ("sleep 500", "in plant_sleep")]
    {
        let has_come = || {
            service.order(order);
            watch.said().contains(phrase)
        };
        until(has_come, || watch.said());
    }
    assert!(watch.stop().contains("tracing again"));
    let [gaps, off] = ask(folder.path(), [GAPS, "SELECT sum(untraced_ns) AS ns FROM periods"]);
    assert!(gaps[0]["gaps"] == 0 && number(&off[0], "ns") >= 2_000_000_000, "{gaps:?} {off:?}");
}
