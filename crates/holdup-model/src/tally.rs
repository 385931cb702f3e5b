//! The sums of one function's calls. What a source cannot tell is `None`, never 0.

use crate::{Histogram, Nanos};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub hits: u64,
    /// With callees, sleep and interrupts. A call inside another of the same function adds nothing.
    pub total: Option<Nanos>,
    /// A table's own Avg column, which has more digits than its rounded total can give.
    pub stated_average: Option<Nanos>,
    /// Without profiled callees and without interrupts.
    pub own: Option<Nanos>,
    /// The part of `total` that the thread spent asleep or preempted.
    pub off_cpu: Option<Nanos>,
    /// The part of `total` that went to interrupts.
    pub interrupts: Option<Nanos>,
    pub moments: Option<Moments>,
    pub lengths: Option<Lengths>,
}

/// Sums over every call, recursive ones too, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moments {
    pub sum: f64,
    pub squares: f64,
}

/// The spread of every call, recursive ones too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lengths {
    pub min: Nanos,
    pub max: Nanos,
    pub histogram: Histogram,
}

impl Tally {
    pub fn average(&self) -> Option<Nanos> {
        self.stated_average.or(self.total?.0.checked_div(self.hits).map(Nanos))
    }

    pub fn on_cpu(&self) -> Option<Nanos> {
        Some(self.total? - self.off_cpu? - self.interrupts.unwrap_or_default())
    }

    pub fn min(&self) -> Option<Nanos> {
        Some(self.lengths.as_ref()?.min)
    }

    pub fn max(&self) -> Option<Nanos> {
        Some(self.lengths.as_ref()?.max)
    }

    pub fn percentile(&self, percent: u8) -> Option<Nanos> {
        let Lengths { min, max, histogram } = self.lengths.as_ref()?;
        // Among few calls, a high percentile is the longest, which is known exactly.
        if self.hits.saturating_mul(100 - u64::from(percent)) < 100 {
            return Some(*max);
        }
        Some(histogram.percentile(percent)?.max(*min).min(*max))
    }

    /// The sample standard deviation, which is the root of the kernel's `s^2`.
    pub fn deviation(&self) -> Option<Nanos> {
        let (Moments { sum, squares }, hits) = (self.moments?, self.hits as f64);
        let variance =
            if self.hits > 1 { (squares - sum * sum / hits) / (hits - 1.0) } else { 0.0 };
        Some(Nanos(variance.max(0.0).sqrt().round() as u64))
    }

    /// Adds other calls. A sum that either side lacks is unknown for both.
    pub fn merge(&mut self, other: &Self) {
        if self.hits == 0 {
            return self.clone_from(other);
        }
        if other.hits == 0 {
            return;
        }
        let add = |a: Option<Nanos>, b: Option<Nanos>| Some(a? + b?);
        self.hits = self.hits.saturating_add(other.hits);
        self.total = add(self.total, other.total);
        self.stated_average = None;
        self.own = add(self.own, other.own);
        self.off_cpu = add(self.off_cpu, other.off_cpu);
        self.interrupts = add(self.interrupts, other.interrupts);
        self.moments = (self.moments.zip(other.moments))
            .map(|(a, b)| Moments { sum: a.sum + b.sum, squares: a.squares + b.squares });
        self.lengths = self.lengths.take().zip(other.lengths.as_ref()).map(|(mut a, b)| {
            a.histogram.merge(&b.histogram);
            Lengths { min: a.min.min(b.min), max: a.max.max(b.max), ..a }
        });
    }

    /// The calls made after `earlier` was copied from this tally. Their shortest and longest are
    /// only as exact as the histogram.
    pub fn since(&self, earlier: &Self) -> Self {
        let less = |a: Option<Nanos>, b: Option<Nanos>| Some(a? - b.unwrap_or_default());
        let lengths = self.lengths.as_ref().zip(earlier.lengths.as_ref()).and_then(|(a, b)| {
            let histogram = a.histogram.since(&b.histogram);
            let min = histogram.buckets().next()?.0.start.max(a.min);
            let max = histogram.buckets().last()?.0.end.min(a.max);
            Some(Lengths { min, max, histogram })
        });
        Self {
            hits: self.hits.saturating_sub(earlier.hits),
            total: less(self.total, earlier.total),
            stated_average: None,
            own: less(self.own, earlier.own),
            off_cpu: less(self.off_cpu, earlier.off_cpu),
            interrupts: less(self.interrupts, earlier.interrupts),
            moments: (self.moments.zip(earlier.moments))
                .map(|(a, b)| Moments { sum: a.sum - b.sum, squares: a.squares - b.squares }),
            lengths,
        }
    }
}
