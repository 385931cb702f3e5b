//! What differs between x86-64 and arm64, and CPUs that come and go.

mod files;
mod guest;
mod leaves;
