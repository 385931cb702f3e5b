//! The stack engine's flags, which every command that takes user stacks shares.

use holdup_capture::EngineOptions;

#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Stacks and cost")]
pub struct StackArgs {
    /// The most of a user stack that a hook copies. Less bounds the hook's time, and cuts deep stacks
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = "256K")]
    max_stack_copy: u32,

    /// Unwind every stack in full, and report whether a remembered one ever differed. Slow
    #[arg(long)]
    verify_stacks: bool,

    /// Past this share of a CPU, first shed stacks and then detach
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    max_overhead: Option<f64>,

    /// Report how long the hooks took, typically and at worst
    #[arg(long)]
    hook_times: bool,
}

impl StackArgs {
    pub fn options(self) -> EngineOptions {
        EngineOptions {
            max_copy: self.max_stack_copy,
            verify: self.verify_stacks,
            hook_times: self.hook_times,
            max_overhead: self.max_overhead,
            ..EngineOptions::default()
        }
    }
}

pub fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number
        .filter(|&number| number > 0.0 && number <= 100.0)
        .ok_or("write a percentage above 0 and up to 100")
}

/// Reads a number of bytes, with an optional B, K, M, G or T.
pub fn any_size(text: &str) -> Result<u64, &'static str> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let shift = ["B", "K", "M", "G", "T"]
        .iter()
        .position(|unit| unit.eq_ignore_ascii_case(&text[digits.len()..]));
    let scale = shift.or((digits == text).then_some(0)).map(|shift| 1u64 << (10 * shift));
    let size = scale.and_then(|scale| digits.parse::<u64>().ok()?.checked_mul(scale));
    size.ok_or("write a size such as 500M or 20G")
}

/// The same, up to 1 GiB.
pub fn size(text: &str) -> Result<u32, String> {
    let size = any_size(text).ok().filter(|size| (1..=1 << 30).contains(size));
    size.map(|size| size as u32)
        .ok_or_else(|| "write a size up to 1G, such as 4096, 64K or 16M".into())
}
