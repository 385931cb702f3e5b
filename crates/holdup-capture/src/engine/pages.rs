//! The latest pages of user stacks from each CPU, which a hook does not send again while they are unchanged.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::wire::Page;

#[derive(Default)]
pub struct Pages(FxHashMap<u32, (u64, Rc<[u8]>)>);

impl Pages {
    /// `bytes` are empty if the page has been sent before. `None` if it has not been, after all.
    pub fn get(&mut self, page: &Page, bytes: &[u8]) -> Option<Rc<[u8]>> {
        if !bytes.is_empty() {
            self.0.insert(page.slot, (page.hash, bytes.into()));
        }
        self.0.get(&page.slot).filter(|known| known.0 == page.hash).map(|known| Rc::clone(&known.1))
    }
}
