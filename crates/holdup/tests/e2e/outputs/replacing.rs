//! What happens to the file that an output replaces, and to its folder.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::process::Command;

use holdup_lab::workload;
use rustix::process::Signal;

use crate::attach::{Attached, Waiting};
use crate::record::{VERSION_1, path};
use crate::run::{HOLDUP, Run, holdup, live_on_host};

#[test]
fn a_replaced_output_keeps_its_mode() {
    let folder = tempfile::tempdir().unwrap();
    let file = path(&folder, "out.json");
    for mode in [0o600, 0o640, 0o666] {
        fs::write(&file, "old").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
        holdup(&["report", VERSION_1, "-o", &file]).ok();
        assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, mode);
        assert!(fs::read_to_string(&file).unwrap().starts_with('{'));
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_stranger_does_not_get_a_recording_by_putting_a_file_there_first() {
    if !live_on_host() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = path(&folder, "run.holdup");
    File::create(&file).unwrap().set_permissions(Permissions::from_mode(0o666)).unwrap();
    chown(&file, Some(65534), None).unwrap();
    Run::of(
        Command::new(HOLDUP).env_remove("SUDO_UID").args(["record", "-o", &file, "--", "true"]),
    )
    .ok();
    let saved = fs::metadata(&file).unwrap();
    assert_eq!((saved.uid(), saved.mode() & 0o777), (0, 0o600));
}

#[test]
fn an_output_may_not_be_an_input() {
    let folder = tempfile::tempdir().unwrap();
    let [input, link, program] = ["trace.txt", "link.svg", "app"].map(|name| path(&folder, name));
    fs::copy(VERSION_1, &input).unwrap();
    fs::copy(workload("calls"), &program).unwrap();
    symlink(&input, &link).unwrap();
    for words in [
        &["report", &input, "-o", &input][..],
        &["report", &input, "-o", &link],
        &["report", "--diff", VERSION_1, &link, "-o", &input],
        &["report", &path(&folder, ""), "-o", &input],
        &["funcs", ":tiny", "-o", &program, "--", &program],
    ] {
        holdup(words).refused(2, "it is one of the inputs");
    }
    let script = r#"exec "$0" report - -o "$1" < "$1""#;
    Run::of(Command::new("sh").args(["-c", script, HOLDUP, &input]))
        .refused(2, "one of the inputs");
    assert_eq!(fs::read(&input).unwrap(), fs::read(VERSION_1).unwrap());
}

#[test]
fn a_kill_leaves_the_old_file_and_nothing_else() {
    if !live_on_host() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = path(&folder, "lines.txt");
    fs::write(&file, "old").unwrap();
    let target = Waiting::start("calls", &["loop"]);
    let holdup = Attached::start(&["trace", "-p", &target.pid(), "-o", &file]);
    holdup.signal(Signal::KILL);
    assert_eq!(holdup.finish().status, None);
    assert_eq!(
        (fs::read_dir(&folder).unwrap().count(), fs::read(&file).unwrap()),
        (1, b"old".into())
    );
}
