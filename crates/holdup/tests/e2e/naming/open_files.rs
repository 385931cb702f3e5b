//! holdup keeps no file open for long after the traced job has let go of it.

use holdup_lab::{installed, workload};

use super::{COMMANDS, stacks_of};
use crate::run::live_on_host;

/// In a private mount namespace, `$1` is a program, `$2` a library and `$3` an empty folder.
const JOB: &str = r#"
    cd $3; mkdir ended deleted unloaded
    for folder in *; do mount -t tmpfs none $folder; done
    export FREE=$(stat -f -c %f deleted)
    cp $1 ended/program; ended/program who
    cp $1 deleted/program; deleted/program confusable
    cp $2 unloaded/library
    $1 unload $3/unloaded/library '
        sleep 2
        rm deleted/program
        umount ended || exit 1
        umount unloaded || exit 1
        [ $(stat -f -c %f deleted) = $FREE ] || { echo the space is not back >&2; exit 1; }'
"#;

#[test]
fn after_two_seconds_a_job_can_unmount_what_it_ran_and_has_the_space_of_what_it_deleted() {
    if !(live_on_host() && installed("unshare")) {
        return;
    }
    let (program, library) = (workload("shapes"), workload("plugin_a.so"));
    for command in COMMANDS {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path().to_str().unwrap();
        let job = ["unshare", "--mount", "sh", "-ec", JOB, "sh", &program, &library, folder];
        let (_, stacks) = stacks_of(command, &job);
        // So each of the three files had been opened.
        for function in ["first_program", "large_outer", "inside_a"] {
            assert!(stacks.contains(function), "{command} lacks {function}");
        }
    }
}
