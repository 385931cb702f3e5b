//! Lists in time order that together use a fixed amount of memory.
//!
//! Past that amount, their older entries go to a spool in pages, and come back through a cache.
//! A list keeps only what lies in the window, and a few entries on either side of it.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Arc;

use holdup_model::Timestamp;
use rustc_hash::FxHashMap;

use super::Span;
use super::page::{self, Entry};

/// The entries on each side of the window that are kept, and the latest ones that can still be changed.
const MARGIN: usize = 16;

/// Where the pages go. The analyses do no I/O of their own.
pub trait Spool: Send {
    /// Returns where the bytes were put.
    fn append(&mut self, bytes: &[u8]) -> io::Result<u64>;
    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;
}

/// In entries, of 24 bytes each.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    /// For the entries that have not been spooled. The cache may hold as many again.
    pub memory: usize,
    pub page: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { memory: 1 << 20, page: 1024 }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SeriesId(u32);

struct Page {
    first: Timestamp,
    offset: u64,
    size: u32,
}

#[derive(Default)]
struct Series {
    pages: Vec<Page>,
    /// What follows the pages. It is empty only if they are.
    recent: Vec<Entry>,
}

/// All the lists, while they grow.
pub(super) struct Store {
    all: Vec<Series>,
    window: Span,
    budget: Budget,
    spool: Option<Box<dyn Spool>>,
    in_memory: usize,
    /// All lists are spooled when `in_memory` passes this.
    limit: usize,
    is_spooling: bool,
    /// Why the spool took no more.
    pub failure: Option<io::Error>,
    packed: Vec<u8>,
}

impl Store {
    pub fn new(window: Span, spool: Option<Box<dyn Spool>>, budget: Budget) -> Self {
        Self {
            all: Vec::new(),
            window,
            budget,
            spool,
            in_memory: 0,
            limit: budget.memory,
            is_spooling: false,
            failure: None,
            packed: Vec::new(),
        }
    }

    pub fn add(&mut self) -> SeriesId {
        self.all.push(Series::default());
        SeriesId(self.all.len() as u32 - 1)
    }

    #[cfg(test)]
    pub fn in_memory(&self) -> usize {
        self.in_memory
    }

    /// The latest entries, whose values may be changed.
    pub fn recent(&mut self, id: SeriesId) -> &mut [Entry] {
        &mut self.all[id.0 as usize].recent
    }

    #[inline(always)]
    pub fn push(&mut self, id: SeriesId, entry: Entry) {
        let recent = &mut self.all[id.0 as usize].recent;
        let before = recent.len();
        if entry.time < self.window.start && before >= 2 * MARGIN {
            recent.drain(..before - MARGIN);
        } else if entry.time > self.window.end
            && before >= MARGIN
            && recent[before - MARGIN].time > self.window.end
        {
            recent.pop();
        }
        recent.push(entry);
        self.in_memory = self.in_memory + recent.len() - before;
        if self.is_spooling && recent.len() >= self.budget.page + MARGIN {
            self.spool_older(id.0 as usize);
        } else if self.in_memory > self.limit {
            self.spool_all();
        }
    }

    #[cold]
    fn spool_all(&mut self) {
        self.is_spooling = true;
        for index in 0..self.all.len() {
            if self.all[index].recent.len() >= 2 * MARGIN {
                self.spool_older(index);
                self.all[index].recent.shrink_to_fit();
            }
        }
        // Very many short lists may not fit, and must not be visited again at every entry.
        self.limit = self.budget.memory.max(self.in_memory + self.budget.memory / 2);
    }

    fn spool_older(&mut self, index: usize) {
        let Series { pages, recent } = &mut self.all[index];
        let mut done = 0;
        for entries in recent[..recent.len() - MARGIN].chunks(self.budget.page) {
            let Some(spool) = self.spool.as_mut().filter(|_| self.failure.is_none()) else {
                self.is_spooling = false;
                break;
            };
            page::pack(entries, &mut self.packed);
            match spool.append(&self.packed) {
                Ok(offset) => {
                    let size = self.packed.len() as u32;
                    pages.push(Page { first: entries[0].time, offset, size });
                    done += entries.len();
                }
                Err(error) => self.failure = Some(error),
            }
        }
        recent.drain(..done);
        self.in_memory -= done;
    }

    pub fn finish(self) -> Archive {
        let Self { all, spool, budget, .. } = self;
        Archive {
            bookmarks: all.iter().map(|_| RefCell::default()).collect(),
            all,
            spool,
            budget,
            cache: RefCell::default(),
            cached: Cell::new(0),
            failure: RefCell::new(None),
        }
    }
}

/// Where a list was last looked up. The next place is usually close by.
#[derive(Default)]
struct Bookmark {
    page: usize,
    /// That page's entries, unless the cache has been emptied since.
    entries: Option<Arc<Vec<Entry>>>,
    index: usize,
}

/// The index of the last entry at or before `time`, or else 0.
#[inline(always)]
fn find(entries: &[Entry], time: Timestamp, near: usize) -> usize {
    const STEPS: usize = 8;
    let mut at = near;
    for _ in 0..STEPS {
        match entries.get(at..) {
            Some([this, ..]) if this.time > time && at > 0 => at -= 1,
            Some([_, next, ..]) if next.time <= time => at += 1,
            Some([_, ..]) => return at,
            _ => break,
        }
    }
    entries.partition_point(|entry| entry.time <= time).saturating_sub(1)
}

/// All the lists, once they are complete.
pub(super) struct Archive {
    all: Vec<Series>,
    bookmarks: Vec<RefCell<Bookmark>>,
    spool: Option<Box<dyn Spool>>,
    budget: Budget,
    /// By the page's offset.
    cache: RefCell<FxHashMap<u64, Arc<Vec<Entry>>>>,
    cached: Cell<usize>,
    /// A page could not be read back, so a cursor has ended early.
    pub failure: RefCell<Option<io::Error>>,
}

impl Archive {
    /// The entries from the last one at or before `time`, or else all of them.
    #[inline(always)]
    pub fn from(&self, id: SeriesId, time: Timestamp) -> Cursor<'_> {
        let Series { pages, recent } = &self.all[id.0 as usize];
        let mut cursor = Cursor { archive: self, page: None, later: &[], recent, index: 0 };
        let bookmark = &self.bookmarks[id.0 as usize];
        if !pages.is_empty() && recent[0].time > time {
            let marked = bookmark.borrow().page;
            let is_there = pages[marked].first <= time
                && pages.get(marked + 1).is_none_or(|next| time < next.first);
            if !is_there || bookmark.borrow().entries.is_none() {
                self.move_bookmark(bookmark, pages, time);
            }
            let bookmark = bookmark.borrow();
            (cursor.page, cursor.later) = (bookmark.entries.clone(), &pages[bookmark.page + 1..]);
        }
        let near = &mut bookmark.borrow_mut().index;
        *near = find(cursor.entries(), time, *near);
        cursor.index = *near;
        cursor
    }

    #[cold]
    fn move_bookmark(&self, bookmark: &RefCell<Bookmark>, pages: &[Page], time: Timestamp) {
        let page = pages.partition_point(|page| page.first <= time).saturating_sub(1);
        let entries = Some(self.load(&pages[page]));
        bookmark.replace(Bookmark { page, entries, index: 0 });
    }

    /// The entries later than `time`.
    #[inline(always)]
    pub fn after(&self, id: SeriesId, time: Timestamp) -> impl Iterator<Item = Entry> {
        self.from(id, time).skip_while(move |entry| entry.time <= time)
    }

    fn load(&self, page: &Page) -> Arc<Vec<Entry>> {
        let mut cache = self.cache.borrow_mut();
        if let Some(entries) = cache.get(&page.offset) {
            return Arc::clone(entries);
        }
        // Walks move through time, so the pages that are still wanted are soon back.
        if self.cached.get() > self.budget.memory {
            cache.clear();
            self.bookmarks.iter().for_each(|bookmark| bookmark.borrow_mut().entries = None);
            self.cached.set(0);
        }
        let mut bytes = vec![0; page.size as usize];
        let read = self.spool.iter().try_for_each(|spool| spool.read(page.offset, &mut bytes));
        let unpacked = || page::unpack(&bytes).ok_or_else(|| io::ErrorKind::InvalidData.into());
        let entries: Arc<Vec<Entry>> = read.and_then(|()| unpacked()).map_or_else(
            |error| {
                self.failure.replace(Some(error));
                Arc::default()
            },
            Arc::from,
        );
        self.cached.set(self.cached.get() + entries.len());
        cache.insert(page.offset, Arc::clone(&entries));
        entries
    }
}

pub(super) struct Cursor<'a> {
    archive: &'a Archive,
    /// The page that `index` is in. Without one, it is in `recent`.
    page: Option<Arc<Vec<Entry>>>,
    later: &'a [Page],
    recent: &'a [Entry],
    index: usize,
}

impl Cursor<'_> {
    fn entries(&self) -> &[Entry] {
        self.page.as_deref().map_or(self.recent, Vec::as_slice)
    }

    fn turn_page(&mut self) {
        self.page = self.later.split_off_first().map(|page| self.archive.load(page));
        self.index = 0;
    }
}

impl Iterator for Cursor<'_> {
    type Item = Entry;

    #[inline]
    fn next(&mut self) -> Option<Entry> {
        while self.index >= self.entries().len() {
            self.page.as_ref()?;
            self.turn_page();
        }
        self.index += 1;
        Some(self.entries()[self.index - 1])
    }
}
