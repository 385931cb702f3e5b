//! The variable-length numbers of HotSpot's line tables and scope records.

/// A byte below this is a number's last.
const CONTINUES: u8 = 192;

/// The releases whose formats are known. The tables do not describe those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Release {
    Java17,
    Java21,
}

pub(super) struct Numbers<'a> {
    pub bytes: &'a [u8],
    pub release: Release,
}

impl Numbers<'_> {
    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    /// Up to five bytes, each worth 64 times the one before.
    pub fn unsigned(&mut self) -> Option<u32> {
        // Java 21 keeps zero bytes out of its numbers.
        let bias = u8::from(self.release == Release::Java21);
        let mut sum = 0u32;
        for place in 0..5 {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(bias)?) << (6 * place));
            if byte < CONTINUES {
                break;
            }
        }
        Some(sum)
    }

    /// The sign is in the lowest bit.
    pub fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|number| (number >> 1) as i32 ^ -((number & 1) as i32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_releases_spell_a_number_differently() {
        let read = |bytes, release| Numbers { bytes, release }.unsigned();
        assert_eq!(read(&[191], Release::Java17), Some(191));
        assert_eq!(read(&[200, 3], Release::Java17), Some(392));
        assert_eq!(read(&[191], Release::Java21), Some(190));
        assert_eq!(read(&[201, 4], Release::Java21), Some(392));
        assert_eq!(read(&[0], Release::Java21), None);
        assert_eq!(read(&[200], Release::Java17), None);
        assert_eq!(Numbers { bytes: &[5], release: Release::Java17 }.signed(), Some(-3));
    }
}
