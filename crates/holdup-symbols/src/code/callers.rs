//! The instructions to which a function's calls return.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use super::Code;
use super::instruction::{Flow, Instruction};
use super::x86_64::{self, Piece};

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
}

impl Code {
    /// Reads the whole file once, however many functions are asked for.
    pub fn callers(&self, functions: &BTreeSet<u64>) -> BTreeMap<u64, Callers> {
        let mut found = BTreeMap::new();
        if functions.is_empty() || !self.elf().is_64() {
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
    /// The last jump to each address that has one.
    jumps: BTreeMap<u64, u64>,
}

impl Caller {
    fn new(piece: Piece) -> Self {
        let jumps = piece.instructions.iter().filter_map(|one| match one.flow {
            Flow::Jump { to, .. } => Some((to, one.address)),
            _ => None,
        });
        Self { jumps: jumps.collect(), piece }
    }

    fn return_site(&self, call: u64, has_longjmp: bool) -> Option<ReturnSite> {
        let call = self.piece.at(call).filter(|call| matches!(call.flow, Flow::Call(Some(_))))?;
        let (first, jump) = (self.piece.at(call.end)?, self.jumps.get(&call.end));
        // A probe at the head of a loop would fire in every round. After a longjmp, a jump to the
        // site looks just like a return.
        if jump.is_some_and(|&from| has_longjmp || from >= first.address) {
            return None;
        }
        let next = |one: &&Instruction| {
            self.piece
                .at(one.end)
                .filter(|next| one.is_quick && !self.jumps.contains_key(&next.address))
        };
        let line = || {
            successors(Some(first), next)
                .take(MAX_SKIPPED_INSTRUCTIONS)
                .filter(|one| one.can_be_probed)
        };
        let site = line().find(|one| one.is_emulated).or_else(|| line().next())?;
        Some(ReturnSite {
            address: site.address,
            skipped: (site.address - first.address) as u8,
            is_emulated: site.is_emulated,
            is_shared: jump.is_some(),
        })
    }
}
