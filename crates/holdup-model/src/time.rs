//! Points in time and lengths of time, both in nanoseconds.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;
use std::time::Duration;

/// A point on the trace's clock. Live runs use `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub u64);

/// A length of time. Arithmetic saturates, because files hold absurd values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nanos(pub u64);

impl Nanos {
    pub const ZERO: Self = Self(0);

    pub const fn from_micros(micros: u64) -> Self {
        Self(micros.saturating_mul(1_000))
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000_000))
    }

    /// Whole microseconds, to the nearest.
    pub const fn micros(self) -> u64 {
        self.0.saturating_add(500) / 1_000
    }
}

/// Seconds and microseconds, as in the kernel's traces.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let micros = Nanos(self.0).micros();
        f.pad(&format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000))
    }
}

impl Sub for Timestamp {
    type Output = Nanos;
    #[inline]
    fn sub(self, earlier: Self) -> Nanos {
        Nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Nanos> for Timestamp {
    type Output = Self;
    #[inline]
    fn add(self, length: Nanos) -> Self {
        Self(self.0.saturating_add(length.0))
    }
}

impl Sub<Nanos> for Timestamp {
    type Output = Self;
    #[inline]
    fn sub(self, length: Nanos) -> Self {
        Self(self.0.saturating_sub(length.0))
    }
}

impl Add for Nanos {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Nanos {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Nanos {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Nanos {
    fn sum<I: Iterator<Item = Self>>(lengths: I) -> Self {
        lengths.fold(Self::ZERO, Add::add)
    }
}

impl From<Nanos> for Duration {
    fn from(length: Nanos) -> Self {
        Self::from_nanos(length.0)
    }
}

impl From<Duration> for Nanos {
    fn from(length: Duration) -> Self {
        Self(u64::try_from(length.as_nanos()).unwrap_or(u64::MAX))
    }
}

/// Three significant digits in the largest unit that fits: `208 us`, `1.50 s`.
impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scale, unit) = match self.0 {
            0..1_000 => return f.pad(&format!("{} ns", self.0)),
            1_000..999_500 => (1e3, "us"),
            999_500..999_500_000 => (1e6, "ms"),
            _ => (1e9, "s"),
        };
        let value = self.0 as f64 / scale;
        let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
        f.pad(&format!("{value:.decimals$} {unit}"))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct ParseDurationError;

impl fmt::Display for ParseDurationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("write a number and a unit (ns, us, ms, s or m), such as 200us or 1.5s")
    }
}

impl std::error::Error for ParseDurationError {}

impl Nanos {
    /// Reads `1.5ms`. A number without a unit counts `bare`s, or is refused if there is none.
    pub fn parse(text: &str, bare: Option<Self>) -> Result<Self, ParseDurationError> {
        let text = text.trim();
        let digits = text.trim_end_matches(char::is_alphabetic);
        let scale = match &text[digits.len()..] {
            "" => bare.ok_or(ParseDurationError)?.0,
            "ns" => 1,
            "us" | "µs" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            _ => return Err(ParseDurationError),
        };
        let number: f64 = digits.trim_end().parse().map_err(|_| ParseDurationError)?;
        let nanos = (number * scale as f64).round();
        if (0.0..u64::MAX as f64).contains(&nanos) {
            Ok(Self(nanos as u64))
        } else {
            Err(ParseDurationError)
        }
    }
}

impl FromStr for Nanos {
    type Err = ParseDurationError;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text, None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_unless_the_flag_has_one() {
        assert_eq!("1.5ms".parse(), Ok(Nanos(1_500_000)));
        assert_eq!("2 m".parse(), Ok(Nanos(120_000_000_000)));
        assert_eq!(Nanos::parse("3", Some(Nanos(1_000))), Ok(Nanos(3_000)));
        for bad in ["10", "", "ms", "-1s", "1h", "1e30s", "nan s"] {
            assert_eq!(bad.parse::<Nanos>(), Err(ParseDurationError), "{bad}");
        }
    }

    #[test]
    fn lengths_print_three_digits() {
        let printed =
            [999, 208_000, 999_600, 12_340_000, 1_500_000_000].map(|n| Nanos(n).to_string());
        assert_eq!(printed, ["999 ns", "208 us", "1.00 ms", "12.3 ms", "1.50 s"]);
    }
}
