//! From the functions that matched to the files and offsets that the back end probes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use anyhow::{Context, Result};
use holdup_capture::funcs::{MAX_USER_FUNCTIONS, UserFile, UserFunction};
use holdup_model::{FuncsNote, Loss, Name, list};
use holdup_symbols::Code;

use super::reach::{CodeFile, Reach, Spot};
use super::sites::{self, Chosen, Plan};
use super::user::MatchedFile;
use crate::live::Tracee;

pub struct Probes {
    pub files: Vec<UserFile>,
    /// The functions that a note already calls counted and not timed.
    pub only_counted: BTreeSet<Name>,
}

impl Probes {
    pub fn new(
        matched: Vec<MatchedFile>,
        tracee: &Tracee,
        return_probes: bool,
        notes: &mut Loss,
    ) -> Result<Self> {
        let (mut code_files, mut functions) = (Vec::new(), Vec::new());
        let mut chosen = BTreeMap::new();
        for (file, MatchedFile { id, name, path, program, functions: own }) in
            matched.into_iter().enumerate()
        {
            let code = Code::new(program);
            let mut listed = Vec::new();
            for (function, entry) in own {
                let Some(offset) = code.offset_of(entry.address) else { continue };
                let index = listed.len() as u32;
                chosen.insert(Spot { file, address: function.address }, Chosen { index, entry });
                listed.push(UserFunction {
                    name: function.demangled,
                    offset,
                    is_emulated: entry.is_emulated,
                });
            }
            functions.push(listed);
            code_files.push(CodeFile { id, name, path, code });
        }
        let mut reach = Reach::new(code_files, tracee);
        // The back end refuses too many functions, and should not have to wait for this first.
        let is_planned = !return_probes && chosen.len() <= MAX_USER_FUNCTIONS;
        let plan = if is_planned { sites::plan(&mut reach, &chosen) } else { Plan::default() };

        let name = |spot: &Spot| functions[spot.file][chosen[spot].index as usize].name.clone();
        let only_counted = plan.only_counted.keys().map(name).collect();
        if !plan.only_counted.is_empty() {
            let doubts = plan.only_counted.iter();
            let reasons =
                doubts.map(|(spot, doubt)| format!("{} ({})", name(spot), doubt.reason()));
            notes.note(FuncsNote::ExitsUnknown { functions: list(reasons) });
        }
        let (mut files, mut functions) = (Vec::new(), functions.into_iter());
        for (index, CodeFile { name, path, code, .. }) in reach.files.into_iter().enumerate() {
            let own = plan.sites.iter().filter(|(spot, _)| spot.file == index);
            let sites: BTreeMap<_, _> = own
                .filter_map(|(spot, site)| Some((code.offset_of(spot.address)?, *site)))
                .collect();
            let functions = functions.next().unwrap_or_default();
            if !(sites.is_empty() && functions.is_empty()) {
                let file =
                    File::open(path).with_context(|| format!("cannot read {}", name.as_str()))?;
                files.push(UserFile { name, file, functions, sites });
            }
        }
        Ok(Self { files, only_counted })
    }
}
