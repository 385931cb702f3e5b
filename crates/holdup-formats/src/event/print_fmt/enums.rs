//! Constants that some kernels leave as names in their descriptions. Their values have never changed.

/// The softirqs, by vector.
pub const SOFTIRQS: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];

pub fn value(name: &[u8]) -> Option<i64> {
    let name = str::from_utf8(name).ok()?;
    if let Some(softirq) = name.strip_suffix("_SOFTIRQ") {
        return SOFTIRQS.iter().position(|&known| known == softirq).map(|vector| vector as i64);
    }
    if let Some(mode) = name.strip_prefix("HRTIMER_MODE_") {
        let bits = [("ABS", 0), ("REL", 1), ("PINNED", 2), ("SOFT", 4), ("HARD", 8)];
        let bit = |part| bits.iter().find(|known| known.0 == part).map(|known| known.1);
        return mode.split('_').map(bit).sum();
    }
    if let Some(class) = name.strip_prefix("IOPRIO_CLASS_") {
        return ["NONE", "RT", "BE", "IDLE"]
            .iter()
            .position(|&known| known == class)
            .map(|at| at as i64);
    }
    match name {
        "false" | "NULL" => Some(0),
        "true" => Some(1),
        _ => None,
    }
}
