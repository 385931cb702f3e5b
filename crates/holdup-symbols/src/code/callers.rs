//! The instructions to which a function's calls return.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use super::Code;
use super::instruction::{Flow, Instruction};
use super::piece::Piece;
use super::x86_64;

/// How far behind a call an instruction that is cheap to probe is looked for.
const MAX_SKIPPED_INSTRUCTIONS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Callers {
    /// One for each of its direct calls, as far as they can be probed.
    pub return_sites: Vec<ReturnSite>,
    /// Nothing else in the file leads to the function, takes its address or exports it.
    pub are_all: bool,
}

/// An instruction that runs right after a call has returned, with the same stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReturnSite {
    pub address: u64,
    /// How many bytes behind the return address it is.
    pub skipped: u8,
    pub is_emulated: bool,
    /// A jump leads there too.
    pub is_shared: bool,
    /// It is the test of a loop, which this jump enters without a call.
    pub loop_entry: Option<u64>,
}

impl Code {
    /// Reads the whole file once, however many functions are asked for.
    pub fn callers(&self, functions: &BTreeSet<u64>) -> BTreeMap<u64, Callers> {
        let mut found = BTreeMap::new();
        // On arm64 no cheaper instruction than a return is to be had.
        if functions.is_empty() || !self.elf().is_64() || self.elf().is_arm64() {
            return found;
        }
        let (calls, used_otherwise) = self.references(functions);
        for &function in functions {
            let are_all = !used_otherwise.contains(&function);
            found.insert(function, Callers { return_sites: Vec::new(), are_all });
        }
        let has_longjmp = self.program.imports(b"setjmp") || self.program.defines(b"setjmp");
        let mut caller: Option<Caller> = None;
        for (call, function) in calls {
            if !caller.as_ref().is_some_and(|caller| caller.piece.extent.contains(&call)) {
                caller = self.piece(call).ok().map(Caller::new);
            }
            let Some(callers) = found.get_mut(&function) else { continue };
            match caller.as_ref().and_then(|caller| caller.return_site(call, has_longjmp)) {
                Some(site) => callers.return_sites.push(site),
                None => callers.are_all = false,
            }
        }
        found
    }

    /// What may be calls, each with its function, and the functions that may be used in other ways.
    fn references(&self, functions: &BTreeSet<u64>) -> (BTreeMap<u64, u64>, BTreeSet<u64>) {
        let mut endings = vec![false; 1 << 16];
        functions.iter().for_each(|&function| endings[usize::from(function as u16)] = true);
        let is_wanted = |to: u64| endings[usize::from(to as u16)] && functions.contains(&to);
        let (mut calls, mut used_otherwise) = (BTreeMap::new(), BTreeSet::new());
        for (address, bytes, is_code) in self.elf().segments() {
            let Some(bytes) = bytes else { return (BTreeMap::new(), functions.clone()) };
            // This finds pointers in data, in relocations and in the table of exports alike.
            let words = bytes.array_windows().map(|&word| u64::from(u32::from_le_bytes(word)));
            used_otherwise.extend(words.filter(|&word| is_wanted(word)));
            x86_64::references(address, if is_code { &bytes } else { &[] }, |found| {
                match found.call {
                    _ if !is_wanted(found.to) => {}
                    Some(call) => _ = calls.insert(call, found.to),
                    None => _ = used_otherwise.insert(found.to),
                }
            });
        }
        (calls, used_otherwise)
    }
}

struct Caller {
    piece: Piece,
    /// The jumps to each address that has any, in order.
    jumps: BTreeMap<u64, Vec<u64>>,
}

impl Caller {
    fn new(piece: Piece) -> Self {
        let mut jumps = BTreeMap::<_, Vec<_>>::new();
        for one in &piece.instructions {
            if let Flow::Jump { to, .. } = one.flow {
                jumps.entry(to).or_default().push(one.address);
            }
        }
        Self { piece, jumps }
    }

    fn return_site(&self, call: u64, has_longjmp: bool) -> Option<ReturnSite> {
        let call = self.piece.at(call).filter(|call| matches!(call.flow, Flow::Call(Some(_))))?;
        let next = |one: &&Instruction| self.piece.at(one.end).filter(|_| one.is_quick);
        let line = successors(self.piece.at(call.end), next).take(MAX_SKIPPED_INSTRUCTIONS);
        let (mut joining, mut stepped) = (Vec::new(), None);
        for one in line {
            joining.extend(self.jumps.get(&one.address).into_iter().flatten());
            let loop_entry = self.loop_entry(&joining, one);
            let is_shared = !joining.is_empty() && loop_entry.is_none();
            // A probe at the head of a loop would fire in every round. After a longjmp, a jump to
            // the site looks just like a return.
            let is_misleading = has_longjmp || joining.iter().any(|&from| from >= call.end);
            if !one.can_be_probed || is_shared && (is_misleading || one.address != call.end) {
                continue;
            }
            let (address, skipped) = (one.address, (one.address - call.end) as u8);
            let site = ReturnSite {
                address,
                skipped,
                is_emulated: one.is_emulated,
                is_shared,
                loop_entry,
            };
            if site.is_emulated {
                return Some(site);
            }
            stepped.get_or_insert(site);
        }
        stepped
    }

    /// Compilers put a loop's test at its end, and jump there from just before its head.
    fn loop_entry(&self, joining: &[u64], test: &Instruction) -> Option<u64> {
        let (&[from], &Flow::Jump { to: head, .. }) = (joining, &test.flow) else { return None };
        let jump = self.piece.at(from).filter(|jump| jump.can_be_probed && !jump.goes_on())?;
        let mut behind = successors(self.piece.at(jump.end), |one| self.piece.at(one.end));
        let is_head = behind.find(|one| one.flow != Flow::Padding)?.address == head;
        (is_head && head < test.address).then_some(from)
    }
}
