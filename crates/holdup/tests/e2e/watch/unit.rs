//! A service's restart, as `watch` sees it with only the privileges that the systemd unit grants.

use holdup_lab::{Kernel, kernel};

use super::*;
use crate::attach::Cgroup;

const UNIT: &str = include_str!("../../../../../packaging/holdup-watch@.service");
const NOBODY: u32 = 65534;

/// Runs a copy of holdup in that folder, since only root may be able to reach the original.
fn as_the_unit_would(folder: &Path) -> Command {
    let granted = UNIT.lines().find_map(|line| line.strip_prefix("AmbientCapabilities=")).unwrap();
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    let granted = match paranoia.trim().parse::<i32>().unwrap() {
        ..=2 => granted.replace(" CAP_SYS_ADMIN", ""),
        _ => granted.into(),
    };
    let set = format!("-all,{}", granted.to_lowercase().replace("cap_", "+").replace(' ', ","));
    std::os::unix::fs::chown(folder, Some(NOBODY), None).unwrap();
    fs::copy(HOLDUP, folder.join("holdup")).unwrap();
    let mut command = Command::new("setpriv");
    command.args(["--reuid", "--regid"].map(|flag| format!("{flag}={NOBODY}")));
    command.args(
        ["--bounding-set", "--inh-caps", "--ambient-caps"].map(|flag| format!("{flag}={set}")),
    );
    command.args(["--clear-groups", "--no-new-privs"]).arg(folder.join("holdup"));
    command
}

#[test]
fn a_cgroup_is_followed_across_a_restart_with_only_the_units_privileges() {
    // The unit is for Debian's kernel, which asks for more than others do.
    if kernel() == Kernel::Rt {
        return;
    }
    let Some(mut cgroup) = Cgroup::new("watch") else { return };
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("out");
    let flags = format!("--cgroup {} --max-overhead 100 --trigger 500ms --last 2s", cgroup.path);
    let mut watch = watch_with(&mut as_the_unit_would(folder.path()), &out, &flags);
    for (order, cause) in [("sleep 700", "in plant_sleep"), ("ask 700", "in plant_behind")] {
        if order.starts_with("ask") {
            drop(cgroup);
            watch.wait_for("the cgroup has been removed");
            cgroup = Cgroup::new("watch").unwrap();
            watch.wait_for("tracing again");
        }
        let mut service = service();
        fs::write(format!("{}/below/cgroup.procs", cgroup.path), service.pid()).unwrap();
        // A thread that joins is seen when it next runs, and must then be seen to wait for work.
        ["ask 1", "flush 1", order].into_iter().for_each(|order| service.order(order));
        watch.wait_for(cause);
    }
    let log = watch.stop();
    // Frames of the kernel tell a timer from any other waker.
    assert!(log.contains("helper slept on a timer in plant_behind"), "{log}");
    if kernel() == Kernel::Host && need(Path::new(&python()).exists(), "cargo xtask setup") {
        let [rows] = ask(
            &out,
            ["SELECT DISTINCT cgroup, function FROM causes WHERE function LIKE 'plant%'"],
        );
        let name = format!("/{}/below", cgroup.path.rsplit('/').next().unwrap());
        assert!(rows.len() == 2 && rows.iter().all(|row| row["cgroup"] == *name), "{rows:?}");
    }
}
