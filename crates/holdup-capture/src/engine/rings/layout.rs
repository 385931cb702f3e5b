//! How many rings a machine gets, and how the buffer is divided among them.

use std::num::NonZeroU32;
use std::ops::Range;

use crate::{CaptureError, perf};

/// Hooks take a ring's lock under the scheduler's own. This few seldom meet there.
const CPUS_PER_RING: u32 = 8;
const MAX_RINGS: u32 = 16;
/// One busy thread has only its own CPU's ring, which must outlast a slow unwind. So has the
/// iterator, which sends all the threads that exist at the start.
const SMALLEST_SHARE: u32 = 16 << 20;
const LARGEST_DEFAULT: u32 = 128 << 20;
/// For tests and for measuring: so many CPUs share a ring, however small that makes it.
const FORCE: &str = "HOLDUP_CPUS_PER_RING";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub rings: u32,
    pub cpus: u32,
    /// In bytes, of each.
    pub size: u32,
}

impl Layout {
    pub fn of_this_machine(buffer: u32) -> Result<Self, CaptureError> {
        let parse = |text: std::ffi::OsString| {
            text.to_str().and_then(|text| text.parse().ok()).ok_or_else(|| {
                CaptureError::Refused(format!("{FORCE} must be a number from 1 up; or unset it"))
            })
        };
        Ok(Self::new(cpus(), buffer, std::env::var_os(FORCE).map(parse).transpose()?))
    }

    fn new(cpus: u32, buffer: u32, forced: Option<NonZeroU32>) -> Self {
        let page = rustix::param::page_size() as u32;
        let buffer = buffer.clamp(page, 1 << 30).next_power_of_two();
        let rings = match forced {
            Some(cpus_per_ring) => cpus.div_ceil(cpus_per_ring.get()),
            None => groups(cpus).min(buffer / SMALLEST_SHARE).max(1),
        };
        Self { rings, cpus, size: power_of_two_in((buffer / rings).max(page)) }
    }

    /// The CPUs that use a ring. They are neighbours by number, and so mostly in the hardware.
    pub fn cpus_of(self, ring: u32) -> Range<u32> {
        let first = |ring: u32| (ring * self.cpus).div_ceil(self.rings);
        first(ring)..first(ring + 1)
    }
}

/// A buffer of `least` bytes, or more on a machine whose rings need it.
pub fn default_buffer(least: u32) -> u32 {
    least.max(LARGEST_DEFAULT.min(groups(cpus()) * SMALLEST_SHARE))
}

/// A CPU beyond these that comes online later uses the first ring.
fn cpus() -> u32 {
    perf::cpus("online").iter().map(|cpu| cpu.0 + 1).max().unwrap_or(1)
}

/// A power of two, as each ring's size must be, so that the rings use the whole buffer.
fn groups(cpus: u32) -> u32 {
    power_of_two_in(cpus.div_ceil(CPUS_PER_RING).min(MAX_RINGS))
}

fn power_of_two_in(number: u32) -> u32 {
    1 << number.ilog2()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn rings_follow_the_cpus_until_they_would_be_too_small() {
        let layout = |cpus, megabytes: u32, forced| {
            let layout = Layout::new(cpus, megabytes << 20, NonZeroU32::new(forced));
            (layout.rings, layout.cpus_of(0).len(), layout.size >> 20)
        };
        assert_eq!(layout(8, 32, 0), (1, 8, 32));
        assert_eq!(layout(16, 32, 0), (2, 8, 16));
        assert_eq!(layout(24, 32, 0), (2, 12, 16));
        assert_eq!(layout(128, 64, 0), (4, 32, 16));
        assert_eq!(layout(384, 1024, 0), (16, 24, 64));
        assert_eq!(layout(128, 1, 0), (1, 128, 1));
        assert_eq!(layout(16, 32, 1), (16, 1, 2));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn every_cpu_has_a_ring_and_the_rings_are_the_buffer(cpus in 1..2000u32, shift in 16..=30u32) {
            let layout = Layout::new(cpus, 1 << shift, None);
            for cpu in 0..cpus {
                // As `own_group` in bpf/link.h has it.
                let ring = cpu * layout.rings / cpus;
                prop_assert!(ring < layout.rings && layout.cpus_of(ring).contains(&cpu));
            }
            prop_assert_eq!(layout.rings * layout.size, 1 << shift);
        }
    }
}
