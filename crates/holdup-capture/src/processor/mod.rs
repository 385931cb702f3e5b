//! What live tracing knows about the processor that it runs on. Both modules have the same names.

#[cfg(target_arch = "aarch64")]
mod arm64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use holdup_symbols::{Register, Registers};

#[cfg(target_arch = "aarch64")]
pub(crate) use self::arm64::*;
#[cfg(target_arch = "x86_64")]
pub(crate) use self::x86_64::*;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("holdup runs on x86-64 and arm64 only");

impl PtRegs {
    pub fn get(&self, register: Register) -> u64 {
        self.0[Self::index(register)]
    }

    pub fn all(&self) -> Registers {
        std::array::from_fn(|number| Some(self.get(Register(number as u8))))
    }
}
