//! Notes as whole sentences, which are safe on a terminal.

mod file;
mod funcs;
mod latency;
mod live;
mod names;
mod report;
mod requests;
mod why;

use holdup_model::{Loss, Note};

pub fn words(note: &Note) -> String {
    match note {
        Note::File(note) => file::words(note),
        Note::Funcs(note) => funcs::words(note),
        Note::Latency(note) => latency::words(note),
        Note::Live(note) => live::words(note),
        Note::Name(note) => names::words(note),
        Note::Report(note) => report::words(note),
        Note::Request(note) => requests::words(note),
        Note::Why(note) => why::words(note),
    }
}

pub fn sentences(loss: &Loss) -> Vec<String> {
    loss.notes.iter().map(words).collect()
}
