//! The columns of a function table: each one's heading, JSON key and value.

use holdup_model::{Nanos, Tally};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Column {
    Name,
    Hits,
    #[default]
    Time,
    Average,
    Own,
    OnCpu,
    OffCpu,
    Interrupts,
    Min,
    Max,
    P50,
    P99,
    Deviation,
}

/// The column, its word for `--sort`, its heading and its JSON key.
type Naming = (Column, &'static str, &'static str, &'static str);

const COLUMNS: [Naming; 13] = [
    (Column::Name, "name", "Function", "name"),
    (Column::Hits, "hits", "Hit", "hits"),
    (Column::Time, "time", "Time", "total_ns"),
    (Column::Average, "avg", "Avg", "avg_ns"),
    (Column::Own, "self", "Self", "self_ns"),
    (Column::OnCpu, "on-cpu", "On-CPU", "on_cpu_ns"),
    (Column::OffCpu, "off-cpu", "Off-CPU", "off_cpu_ns"),
    (Column::Interrupts, "irq", "Irq", "irq_ns"),
    (Column::Min, "min", "Min", "min_ns"),
    (Column::Max, "max", "Max", "max_ns"),
    (Column::P50, "p50", "p50", "p50_ns"),
    (Column::P99, "p99", "p99", "p99_ns"),
    (Column::Deviation, "stddev", "Stddev", "stddev_ns"),
];

impl Column {
    pub fn all() -> impl Iterator<Item = Self> {
        COLUMNS.iter().map(|naming| naming.0)
    }

    pub(crate) fn numeric() -> impl Iterator<Item = Self> {
        Self::all().skip(1)
    }

    pub fn word(self) -> &'static str {
        COLUMNS[self as usize].1
    }

    pub(crate) fn heading(self) -> &'static str {
        COLUMNS[self as usize].2
    }

    pub(crate) fn key(self) -> &'static str {
        COLUMNS[self as usize].3
    }

    /// A count or nanoseconds, if the source tells.
    pub(crate) fn value(self, row: &Tally) -> Option<u64> {
        let length = match self {
            Self::Name => None,
            Self::Hits => return Some(row.hits),
            Self::Time => row.total,
            Self::Average => row.average(),
            Self::Own => row.own,
            Self::OnCpu => row.on_cpu(),
            Self::OffCpu => row.off_cpu,
            Self::Interrupts => row.interrupts,
            Self::Min => row.min(),
            Self::Max => row.max(),
            Self::P50 => row.percentile(50),
            Self::P99 => row.percentile(99),
            Self::Deviation => row.deviation(),
        };
        length.map(|length| length.0)
    }

    pub(crate) fn cell(self, row: &Tally) -> String {
        match (self, self.value(row)) {
            (_, None) => "-".into(),
            (Self::Hits, Some(hits)) => hits.to_string(),
            (Self::Time | Self::Average, Some(nanos)) => micros(Nanos(nanos)),
            (_, Some(nanos)) => Nanos(nanos).to_string(),
        }
    }
}

/// Microseconds with the kernel's seven digits, the rest dropped: `74.845 us`, `140326.6 us`.
pub(crate) fn micros(length: Nanos) -> String {
    let whole = (length.0 / 1000).to_string();
    let fraction = format!("{:03}", length.0 % 1000);
    match 7usize.saturating_sub(whole.len()).min(3) {
        0 => format!("{whole} us"),
        decimals => format!("{whole}.{} us", &fraction[..decimals]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_column_finds_its_own_names() {
        assert!(Column::all().enumerate().all(|(index, column)| column as usize == index));
    }

    #[test]
    fn times_print_as_the_kernel_prints_them() {
        let printed = [5, 74_845, 140_326_699, 10_048_680_123].map(|nanos| micros(Nanos(nanos)));
        assert_eq!(printed, ["0.005 us", "74.845 us", "140326.6 us", "10048680 us"]);
    }
}
