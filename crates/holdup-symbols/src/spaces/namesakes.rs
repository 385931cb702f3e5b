//! Different names for files at one path that no build id tells apart.
//!
//! Two of them must never be one module, or one would get the other's names.

use holdup_model::{Module, Name};
use rustc_hash::FxHashMap;

struct Latest {
    fingerprint: Option<u64>,
    count: u32,
    /// The last epoch in which a module of this path was open.
    epoch: u32,
}

#[derive(Default)]
pub(super) struct Namesakes {
    by_path: FxHashMap<Name, Latest>,
    epoch: u32,
}

impl Namesakes {
    /// A file that comes back with its fingerprint is the same module as before.
    pub fn module(&mut self, path: &Name, fingerprint: Option<u64>) -> Module {
        let unseen = Latest { fingerprint: None, count: 0, epoch: 0 };
        let latest = self.by_path.entry(path.clone()).or_insert(unseen);
        let is_other = fingerprint.is_none() || fingerprint != latest.fingerprint;
        let count = latest.count + u32::from(is_other);
        *latest = Latest { fingerprint, count, epoch: self.epoch };
        let numbered = || format!("{} ({count})", path.as_str()).into();
        Module { path: if count == 1 { path.clone() } else { numbered() }, build_id: None }
    }

    /// A stack can be carried into the next epoch, with its modules. A path is forgotten only when
    /// it is not open and is in no stack of the epoch that ends.
    pub fn end_epoch<'a>(&mut self, open: impl Iterator<Item = &'a Name>, used: &[Module]) {
        self.epoch += 1;
        let mut keep = |path: &str| {
            if let Some(latest) = self.by_path.get_mut(path) {
                latest.epoch = self.epoch;
            }
        };
        open.for_each(|path| keep(path.as_str()));
        for path in used.iter().map(|module| module.path.as_str()) {
            keep(path);
            path.rsplit_once(" (").into_iter().for_each(|(unnumbered, _)| keep(unnumbered));
        }
        self.by_path.retain(|_, latest| latest.epoch == self.epoch);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_reused_only_for_the_same_file_or_once_no_stack_has_it() {
        let (mut namesakes, path) = (Namesakes::default(), Name::from("/a"));
        let modules = [1, 1, 2].map(|fingerprint| namesakes.module(&path, Some(fingerprint)));
        assert_eq!(modules.each_ref().map(|module| module.path.as_str()), ["/a", "/a", "/a (2)"]);
        namesakes.end_epoch([].iter(), &modules[2..]);
        assert_eq!(namesakes.module(&path, Some(3)).path.as_str(), "/a (3)");
        namesakes.end_epoch([].iter(), &[]);
        assert!(namesakes.by_path.is_empty());
    }
}
