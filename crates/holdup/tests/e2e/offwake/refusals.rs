//! One clear line, before anything is traced or run. And what `doctor` says about the same faults.

use std::fs;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::process::Command;

use holdup_lab::{live, workload};
use tempfile::TempDir;

use super::{Report, live_on_host};
use crate::run::{HOLDUP, Run, holdup};

#[test]
fn a_dead_pid_a_missing_command_and_a_bad_output() {
    let mut child = Command::new("true").spawn().unwrap();
    child.wait().unwrap();
    holdup(&["offwake", "-p", &child.id().to_string()]).refused(1, "there is no process");
    holdup(&["offwake", "--", "no-such-program"]).refused(1, "command not found");
    holdup(&["offwake", "--cgroup", "/no/such"]).refused(1, "there is no cgroup");
    holdup(&["offwake", "-m", "5", "-M", "2", "--", "true"]).refused(2, "no wait is both");
    // The command would print if it ran.
    holdup(&["offwake", "-o", "/no/such/x.svg", "--", "echo"])
        .refused(1, "cannot write /no/such/x.svg");
    holdup(&["offwake", "-o", "/proc/x.svg", "--", "echo"]).refused(1, "cannot write /proc/x.svg");
    holdup(&["offwake", "-o", "/tmp/x.pftrace", "--", "echo"]).refused(2, "no timeline");
    holdup(&["offwake", "-o", "/tmp", "--", "echo"]).refused(1, "folder");
}

/// Runs a script in a mount namespace of its own, with holdup as `$0`.
fn in_private_mounts(script: &str) -> Run {
    Run::of(Command::new("unshare").args(["--mount", "sh", "-ec", script, HOLDUP]))
}

#[test]
fn a_kernel_without_btf() {
    if live() {
        let hide = "mount -t tmpfs none /sys/kernel/btf";
        in_private_mounts(&format!("{hide}; $0 offwake -- echo"))
            .refused(1, "CONFIG_DEBUG_INFO_BTF");
        assert!(
            in_private_mounts(&format!("{hide}; $0 doctor"))
                .ok()
                .stdout
                .contains("CONFIG_DEBUG_INFO_BTF")
        );
    }
}

/// A folder that anybody can enter, with copies of holdup and of a workload.
fn public_copies() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    fs::copy(HOLDUP, folder.path().join("holdup")).unwrap();
    fs::copy(workload("shapes"), folder.path().join("shapes")).unwrap();
    folder
}

fn as_nobody(folder: &TempDir, arguments: &str) -> Run {
    let words = format!("--reuid=65534 --regid=65534 --clear-groups ./holdup {arguments}");
    Run::of(Command::new("setpriv").args(words.split(' ')).current_dir(folder))
}

#[test]
fn without_privileges_it_prints_a_setcap_line_that_works() {
    if !(live_on_host() && holdup_lab::installed("setcap")) {
        return;
    }
    let folder = public_copies();
    let offwake = |run: Run| {
        run.ok().json()["commands"]
            .as_array()
            .unwrap()
            .iter()
            .find(|c| c["command"] == "offwake")
            .cloned()
            .unwrap()
    };
    assert!(
        offwake(as_nobody(&folder, "doctor --json"))["missing"][0]
            .as_str()
            .unwrap()
            .contains("CAP_BPF")
    );
    let refused = as_nobody(&folder, "offwake -- echo");
    refused.refused(1, &format!("sudo {}/holdup offwake -- echo", folder.path().display()));

    let setcap = refused.stderr.rsplit_once("sudo ").unwrap().1;
    Run::of(Command::new("sh").args(["-c", setcap])).ok();
    let diagnosis = offwake(as_nobody(&folder, "doctor --json"));
    assert!(
        diagnosis["ready"] == true && diagnosis["limits"] == serde_json::json!([]),
        "{diagnosis}"
    );
    Report::of(as_nobody(&folder, "offwake --json -- ./shapes who")).under(&[
        "_start",
        "main",
        "first_program",
        "do_nanosleep",
    ]);
    for command in ["why", "trace --call-graph dwarf -e clock_nanosleep"] {
        let run = as_nobody(&folder, &format!("{command} -- ./shapes who")).ok();
        assert!([run.stdout, run.stderr].concat().contains("first_program"), "{command}");
    }
}

#[test]
fn an_output_is_never_written_through_another_users_link() {
    if !live_on_host() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    fs::write(at("precious"), "kept").unwrap();
    for (link, target) in [("file", "precious"), ("folder", "."), ("own", "precious")] {
        symlink(target, at(link)).unwrap();
    }
    ["file", "folder"].iter().for_each(|link| lchown(at(link), Some(65534), None).unwrap());
    for planted in ["file", "folder/precious"] {
        holdup(&["offwake", "-o", &at(planted), "--", "true"]).refused(1, "another user");
    }
    assert_eq!(fs::read_to_string(at("precious")).unwrap(), "kept");
    holdup(&["offwake", "-o", &at("own"), "--", "true"]).ok();
    assert!(fs::read_to_string(at("precious")).unwrap().contains("Lost: 0"));
}

#[test]
fn on_a_full_disk_the_old_output_stays() {
    if live_on_host() {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            "mount -t tmpfs -o size=4k none {0}; cd {0}; echo old > o.svg; $0 offwake -o o.svg -- sleep 0.01 || (ls -A; cat o.svg)",
            folder.path().display()
        );
        let run = in_private_mounts(&script).ok();
        assert!(
            run.stdout == "o.svg\nold\n"
                && run.stderr.contains("cannot write o.svg: No space left"),
            "{}",
            run.stderr
        );
    }
}

#[test]
fn a_low_limit_on_open_files_gives_the_answer_or_the_reason() {
    if !live_on_host() {
        return;
    }
    for limit in (16..=64).step_by(4) {
        let script =
            format!("ulimit -n {limit}; exec $0 offwake -f -- {} fixed 2", workload("shapes"));
        let run = Run::of(Command::new("sh").args(["-c", &script, HOLDUP]));
        let answered =
            run.stdout.contains("_start;__libc_start_main;__libc_start_call_main;main;fixed_size");
        assert!(
            answered || run.stderr.contains("Too many open files"),
            "{limit}: {}{}",
            run.stdout,
            run.stderr
        );
        assert!(answered || limit < 64);
    }
}

#[test]
fn holdup_keeps_off_isolated_cpus_and_its_command_does_not() {
    if live_on_host()
        && rustix::thread::sched_getaffinity(None)
            .is_ok_and(|cpus| cpus.is_set(0) && cpus.is_set(1))
    {
        let list = tempfile::NamedTempFile::new().unwrap();
        fs::write(&list, "1\n").unwrap();
        let isolate =
            format!("mount --bind {} /sys/devices/system/cpu/isolated", list.path().display());
        let show = "grep -h Cpus_allowed_list /proc/$PPID/status /proc/self/status";
        let run = in_private_mounts(&format!(
            "{isolate}; taskset -c 0,1 $0 offwake -o /dev/null -- sh -c '{show}'"
        ))
        .ok();
        assert_eq!(run.stdout, "Cpus_allowed_list:\t0\nCpus_allowed_list:\t0-1\n");
    }
}
