//! `holdup funcs`: how often and how long functions run.

mod table;

pub use table::TableArgs;
