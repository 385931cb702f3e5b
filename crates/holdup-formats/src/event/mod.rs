//! Binary event records, and the descriptions that give them meaning.

mod decode;
mod format;
mod kernel;
mod print_fmt;
mod printk;

pub use decode::Decoder;
pub(crate) use format::Role;
pub use format::{EventFormat, Field};
pub use kernel::Kernel;
pub(crate) use print_fmt::enums::SOFTIRQS;
pub(crate) use printk::message as print_message;

/// A record's bytes, with all that it takes to read them.
#[derive(Clone, Copy)]
pub struct Raw<'a> {
    pub format: &'a EventFormat,
    /// From `common_type` on.
    pub data: &'a [u8],
    pub kernel: &'a Kernel,
}

impl<'a> Raw<'a> {
    /// Inlined, so that a name that is a constant is compared without a call.
    #[inline(always)]
    pub fn int(&self, field: &str) -> Option<i64> {
        self.format.field(field)?.int(self.data)
    }

    #[inline(always)]
    pub fn bytes(&self, field: &str) -> Option<&'a [u8]> {
        self.format.field(field)?.bytes(self.data)
    }

    /// Appends what the kernel prints after `name: `, or `field=value` pairs where that takes
    /// the kernel's own code.
    pub fn print(&self, out: &mut Vec<u8>) {
        let start = out.len();
        if self.format.program().and_then(|program| program.run(self, out)).is_none() {
            out.truncate(start);
            self.print_pairs(out);
        }
    }

    fn print_pairs(&self, out: &mut Vec<u8>) {
        for (index, field) in self.format.own_fields().enumerate() {
            if index > 0 {
                out.push(b' ');
            }
            out.extend_from_slice(field.name.as_bytes());
            out.push(b'=');
            field.print(self.data, out);
        }
    }
}

impl std::fmt::Debug for Raw<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:02x?}", self.format.name, self.data)
    }
}
