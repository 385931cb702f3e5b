//! Which tests the arm64 guest and the newest kernel get. Emulation is slow, so each has those that
//! it is most likely to change.

use super::list::Test;

/// Parts of the names of end-to-end tests. One that starts with `!` leaves tests out.
pub const FOR_ARM64: &[&str] = &[
    "processors::",
    "a_chain_of_threads_ends",
    "every_kind_of_wait_has_its_object",
    "a_planted_wait_has_its_length",
    "a_timer_is_not_its_bystander",
    "equal_depths_alloca",
    "another_library_at_the_same_address",
    "another_program_at_the_same_addresses",
    "a_static_program_has_whole_stacks",
    "generated_code_is_crossed",
    "a_program_without_eh_frame",
    "arguments_are_decoded",
    "the_hook_knows_whether_a_jump",
    "the_slowest_calls_stack_is_whole",
    "one_function_shows_a_planted_sleep",
    "a_request_in_the_queue_waits",
    "three_mutexes_in_a_cycle",
    "timer::a_longer_section_hides",
    "a_slow_interrupt_handler",
    "every_version_agrees_with_its_own_traceback",
];

pub const READS_OTHER_PROCESSORS_FILES: &str = "processors::files::";

pub const FOR_NEWEST: &[&str] = &[
    "why::guest",
    "trace::guest",
    "hangs::guest",
    "a_disk_is_the_waker",
    "the_whole_system_has_no_idle_target",
    "kernel_stacks_are_remembered_although",
    "one_function_shows_a_planted_sleep",
    "a_slow_interrupt_handler",
];

/// With no part but those that leave tests out, all the others are chosen.
pub fn is_chosen(test: &Test, parts: &[impl AsRef<str>]) -> bool {
    let parts = || parts.iter().map(AsRef::as_ref);
    let mut wanted = parts().filter(|part| !part.starts_with('!')).peekable();
    test.is_end_to_end()
        && (wanted.peek().is_none() || wanted.any(|part| test.name.contains(part)))
        && !parts().filter_map(|part| part.strip_prefix('!')).any(|part| test.name.contains(part))
}
