//! Which calls `-e` asks for: names, globs and classes, or after a `!` all but those.

use holdup_model::SyscallId;
use rustc_hash::FxHashSet;
use syscalls::{arm, x86, x86_64};
use wildmatch::WildMatch;

use super::signatures;

/// strace's names, each with its letter in `signatures.txt`.
const CLASSES: [(&str, char); 11] = [
    ("file", 'f'),
    ("desc", 'd'),
    ("net", 'n'),
    ("network", 'n'),
    ("process", 'p'),
    ("signal", 's'),
    ("ipc", 'i'),
    ("memory", 'm'),
    ("clock", 'c'),
    ("creds", 'u'),
    ("stat", 't'),
];

#[derive(Clone, Debug)]
pub struct Selection {
    /// `None` for all.
    included: Option<FxHashSet<&'static str>>,
    excluded: FxHashSet<&'static str>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct UnknownCall {
    pub word: String,
    /// What could have been meant: all calls, or all classes.
    pub candidates: Vec<String>,
}

impl Selection {
    pub fn all() -> Self {
        Self { included: None, excluded: FxHashSet::default() }
    }

    pub fn none() -> Self {
        Self { included: Some(FxHashSet::default()), ..Self::all() }
    }

    /// Takes one word of a list.
    pub fn add(&mut self, word: &str, exclude: bool) -> Result<(), UnknownCall> {
        let names = || x86_64::Sysno::iter().map(|call| call.name());
        let unknown = |candidates| UnknownCall { word: word.to_owned(), candidates };
        let found: Vec<_> = if let Some(class) = word.strip_prefix('%') {
            let known = CLASSES.iter().find(|known| known.0 == class.trim_start_matches('%'));
            let letter = known
                .ok_or_else(|| unknown(CLASSES.map(|class| format!("%{}", class.0)).to_vec()))?
                .1;
            signatures::ALL
                .iter()
                .flatten()
                .filter(|call| call.classes.contains(letter))
                .map(|call| call.name)
                .collect()
        } else {
            let pattern = WildMatch::new(if word == "all" { "*" } else { word });
            names()
                .chain(x86::Sysno::iter().map(|call| call.name()))
                .chain(arm::Sysno::iter().map(|call| call.name()))
                .filter(|name| pattern.matches(name))
                .collect()
        };
        if found.is_empty() {
            return Err(unknown(names().map(str::to_owned).collect()));
        }
        if exclude { &mut self.excluded } else { self.included.get_or_insert_default() }
            .extend(found);
        Ok(())
    }

    pub fn has(&self, id: SyscallId) -> bool {
        let name = super::name(id);
        self.included.as_ref().is_none_or(|included| included.contains(&*name))
            && !self.excluded.contains(&*name)
    }
}
