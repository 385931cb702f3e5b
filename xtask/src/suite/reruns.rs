//! The only tests that get a second chance.
//!
//! Each compares the length of real sleeps with a tolerance, which a pause of the whole virtual
//! machine can break. A test about memos, loss or files never belongs here: if it is unsteady,
//! holdup has a race.

use super::list::Test;

/// After a failure, such a test must pass this many times in a row.
pub const PASSES_NEEDED: usize = 2;

pub const TIME_REAL_SLEEPS: &[&str] = &[
    "funcs::guest::every_back_end_agrees_with_trace_stat",
    "funcs::guest::hundreds_of_functions_show_a_planted_sleep",
    "funcs::user::running_is_told_from_sleeping",
    "offwake::wakers::a_planted_wait_has_its_length_its_waker_and_both_stacks",
    "offwake::wakers::a_timer_is_not_its_bystander_and_preempted_time_is_not_blocked",
    "why::planted::each_holder_of_a_lock_is_charged_for_its_own_turn",
];

pub fn is_allowed(test: &Test) -> bool {
    test.is_end_to_end() && TIME_REAL_SLEEPS.contains(&test.name.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_is_short_and_has_nothing_about_memos_loss_or_files() {
        assert!(TIME_REAL_SLEEPS.len() <= 10);
        for name in TIME_REAL_SLEEPS {
            let topics = ["memo", "loss", "lost", "file", "record"];
            assert!(!topics.iter().any(|topic| name.contains(topic)), "{name}");
        }
    }
}
