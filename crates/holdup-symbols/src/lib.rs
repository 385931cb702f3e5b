//! Address spaces over time, unwinding and names.
//!
//! [`Spaces`] follows what each process has mapped and turns a copy of a stack into locations.
//! [`Namer`] names them on another thread, since debug information is too slow to read between events.
//! Every file here may be hostile: it is read and never mapped, and only if it is a regular file.

mod arm64;
mod binary;
mod bytes;
mod cfi;
mod code;
mod debug_file;
mod dwarf;
mod dynamic;
mod elf;
mod go;
mod hotspot;
mod inlined;
mod mapping;
mod namer;
mod names;
mod perf_map;
mod processor;
mod program;
pub mod python;
mod root;
mod spaces;
mod symtab;
mod unwind;
mod variables;
mod x86_64;

pub use code::{
    Callers, Code, Condition, Destination, Doubt, Entry, Exits, Jump, Operand, ReturnSite,
};
pub use dynamic::{Dynamic, Export};
pub use holdup_model::{KernelSymbol, KernelSymbols};
pub use hotspot::{JavaMonitor, unwind_damaged_jvm};
pub use mapping::{Identity, Mapping};
pub use namer::{Absorbed, LateName, Namer, NamerThread, StackUpdate};
pub use names::Names;
pub use processor::{Register, Registers};
pub use program::{Function, Program};
pub use root::proc_folder;
pub use spaces::{Spaces, Unwound};
pub use unwind::{Input, Memory, Method, ReturnProbes, Snapshot, UnwindOptions};
