//! Probed instructions in the form that `bpf/call_sites.h` describes.

use aya::maps::{Array, MapData};
use holdup_symbols::Operand;
use zerocopy::FromZeros;

use super::wire;
use crate::CaptureError;
use crate::bpf::Object;
use crate::funcs::{JumpTarget, Owner, Site, SiteExit, Timing, UserFile};
use crate::processor::PtRegs;

const AFTER_CALL: u16 = 1 << 0;
const ENTRY: u16 = 1 << 1;
const COUNTS: u16 = 1 << 2;
const RETURN: u16 = 1 << 3;
const JUMP: u16 = 1 << 4;
const CALLERS_PROBED: u16 = 1 << 5;
const TO_OWN_ENTRY: u16 = 1 << 6;
const TO_PROFILED: u16 = 1 << 7;
const TO_UNKNOWN: u16 = 1 << 8;
const COMPUTED: u16 = 1 << 9;
const GO: u16 = 1 << 10;
const BYPASSES_CALL: u16 = 1 << 11;

pub(super) const OF_YARDSTICK: u32 = 2;
const SEVERAL: u32 = u32::MAX;
/// No function has this id.
const NOBODY: u32 = u32::MAX - 1;

/// The table that tells the hook what each probe means.
pub(super) struct Sites {
    map: Array<MapData, wire::Site>,
    count: u32,
}

impl Sites {
    pub fn new(object: &mut Object) -> Result<Self, CaptureError> {
        Ok(Self { map: object.take("sites")?, count: 0 })
    }

    /// Both sites name the yardstick, which tells the hook that any thread may pass them at any time.
    pub fn add_yardstick(
        &mut self,
        id: u32,
        entry: u64,
        exit: u64,
    ) -> Result<Vec<(u64, u32)>, CaptureError> {
        let site = |flags| wire::Site { function: id, owner: id, flags, ..FromZeros::new_zeroed() };
        self.add([(entry, site(ENTRY)), (exit, site(RETURN))].into_iter())
    }

    /// Gives the points in the order of the sites, each of which comes with its offset.
    fn add(
        &mut self,
        sites: impl Iterator<Item = (u64, wire::Site)>,
    ) -> Result<Vec<(u64, u32)>, CaptureError> {
        let add = |(offset, site)| {
            self.map
                .set(self.count, site, 0)
                .map_err(CaptureError::of("cannot describe a probe"))?;
            self.count += 1;
            Ok((offset, self.count - 1))
        };
        sites.map(add).collect()
    }

    /// Entries come last, so that none is ever seen without its exits.
    pub fn add_file(
        &mut self,
        file: &UserFile,
        first_id: u32,
    ) -> Result<Vec<(u64, u32)>, CaptureError> {
        let mut all: Vec<_> = file.sites.iter().collect();
        all.sort_by_key(|(_, site)| site.entry.is_some());
        self.add(all.into_iter().map(|(&offset, site)| (offset, encode(site, first_id))))
    }
}

/// `first_id` is that of the first function in the site's file.
fn encode(site: &Site, first_id: u32) -> wire::Site {
    let mut encoded = wire::Site::new_zeroed();
    encoded.flags = if site.is_go { GO } else { 0 };
    if site.bypasses_call {
        encoded.flags |= BYPASSES_CALL;
    }
    if let Some(after_call) = site.after_call {
        encoded.flags |= AFTER_CALL;
        encoded.behind_call = after_call.skipped;
    }
    encoded.owner = match site.owner {
        Owner::Nobody => NOBODY,
        Owner::Function(index) => first_id + index,
        Owner::Several => SEVERAL,
    };
    if let Some(entry) = site.entry {
        (encoded.function, encoded.behind_entry) = (first_id + entry.function, entry.skipped);
        encoded.flags |= match entry.timing {
            Timing::OnlyCounted => COUNTS,
            Timing::ByExits => ENTRY,
            Timing::ByCallers => ENTRY | CALLERS_PROBED,
        };
    }
    encoded.flags |= match site.exit {
        None => 0,
        Some(SiteExit::Return) => RETURN,
        Some(SiteExit::Jump(condition, target)) => {
            encoded.condition = condition.0;
            JUMP | match target {
                JumpTarget::OwnEntry => TO_OWN_ENTRY,
                JumpTarget::Profiled => TO_PROFILED,
                JumpTarget::Followed => 0,
                JumpTarget::Unknown => TO_UNKNOWN,
                JumpTarget::Computed(operand) => {
                    encode_operand(operand, &mut encoded);
                    TO_UNKNOWN | COMPUTED
                }
            }
        }
    };
    encoded
}

/// The hook knows a register by its place in `pt_regs`.
fn encode_operand(operand: Operand, site: &mut wire::Site) {
    let place =
        |register: Option<u8>| register.map_or(u8::MAX, |it| PtRegs::index_of_dwarf(it) as u8);
    (site.base, site.index, site.scale) =
        (place(operand.base), place(operand.index), operand.scale);
    (site.displacement, site.is_in_memory) = (operand.displacement, operand.is_in_memory.into());
}
