//! The sentences for notes about unwinding and naming frames.

use holdup_model::NameNote;

pub(super) fn words(note: &NameNote) -> String {
    match note {
        NameNote::MappingsLost => {
            "Records of new mappings were lost, so processes that exited around then may lack \
             their frames."
                .into()
        }
        NameNote::Code32Bit => {
            "32-bit code is not unwound: its stacks have only their innermost frame.".into()
        }
        NameNote::UnknownPython { path, what } => format!(
            "No Python frames for {path}: holdup does not know {what}. It reads the usual builds of \
             CPython 3.9 to 3.14."
        ),
        NameNote::Overwritten { path } => {
            format!("No names for {path}: it was overwritten during the trace.")
        }
        NameNote::PerfMapCut { path, mebibytes } => {
            format!("Only the first {mebibytes} MiB of the perf map of {path} were read.")
        }
        NameNote::Unreadable { path, reason } => {
            format!("No names or unwind tables for {path}: {reason}.")
        }
        NameNote::MoreUnreadable { more } => format!("{more} more files could not be read."),
        NameNote::NoDebugFile { path, id } => {
            format!("No debug file was found for {path} (build id {id}).")
        }
        NameNote::DebuginfodFailed { server, error } => {
            format!("debuginfod failed at {server}: {error}.")
        }
        NameNote::Goroutines => {
            "Goroutines that wait without a thread, as on a channel, a mutex, a timer or the \
             network, are not seen: only Go's threads are."
                .into()
        }
        NameNote::NodeWithoutPerfMap => {
            "JavaScript frames have names only if Node is started with --perf-basic-prof \
             --interpreted-frames-native-stack."
                .into()
        }
        NameNote::UnknownJvm { version } => {
            let which = version.map_or("This JVM".into(), |version| format!("Java {version}"));
            format!("{which} has only its native frames: holdup reads HotSpot 17 and 21.")
        }
        NameNote::UnreadableJvm => {
            "A JVM has only its native frames: it had exited, or its memory may not be read.".into()
        }
        NameNote::JvmOnArm64 => {
            "A JVM has only its native frames: holdup reads HotSpot's on x86-64 alone.".into()
        }
        NameNote::OtherProcessor => {
            "Only the stack copies of x86-64 and arm64 programs can be unwound.".into()
        }
        NameNote::NoKallsyms => {
            "Kernel frames have no names: this is another kernel, or it hides its addresses \
             from you. --kallsyms FILE gives the recording machine's /proc/kallsyms."
                .into()
        }
    }
}
