//! Hooks on kernel functions: fentry and fexit where the kernel allows them, kprobes otherwise.

use aya::maps::{HashMap, MapData};
use aya::programs::{FEntry, FExit, KProbe};
use holdup_model::KernelSymbols;
use rustc_hash::FxHashMap;

use super::links::Links;
use crate::CaptureError;
use crate::bpf::{Object, load_failure, program};
use crate::funcs::KernelFunction;

/// With indirect branch tracking, the hook sits this far into the function.
const LANDING_PAD: u64 = 4;
/// A static function's name may occur many times, so those are probed by distance from here.
const BASE: &str = "_stext";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelHook {
    Fentry,
    Kprobe,
    /// For each function, the first of the two that works.
    Either,
}

/// The addresses of the functions with one name, each with its module.
type Places = Vec<(u64, Option<String>)>;

pub(super) struct KernelHooks {
    hook: KernelHook,
    /// The ending of the return hooks' names.
    variant: &'static str,
    places: FxHashMap<String, Places>,
    base: u64,
    ids: HashMap<MapData, u64, u32>,
    kprobes_loaded: bool,
}

impl KernelHooks {
    /// How many entries the map of addresses needs for each function, with room for namesakes.
    pub const ADDRESSES: u32 = 64;

    pub fn new<'a>(
        object: &mut Object,
        symbols: &KernelSymbols,
        functions: impl Iterator<Item = &'a KernelFunction>,
        hook: KernelHook,
        variant: &'static str,
    ) -> Result<Self, CaptureError> {
        let mut places: FxHashMap<_, _> =
            functions.map(|f| (f.name.clone(), Places::new())).collect();
        for symbol in symbols.iter().filter(|symbol| symbol.is_function) {
            if let Some(found) = places.get_mut(symbol.name) {
                found.push((symbol.address, symbol.module.map(str::to_owned)));
            }
        }
        let base = symbols.iter().find(|symbol| symbol.name == BASE).map_or(0, |base| base.address);
        Ok(Self {
            hook,
            variant,
            places,
            base,
            ids: object.take("addresses")?,
            kprobes_loaded: false,
        })
    }

    /// Hooks every function of that name in that module. Returns which kind of hook it took.
    pub fn attach(
        &mut self,
        object: &mut Object,
        function: &KernelFunction,
        id: u32,
    ) -> Result<(KernelHook, Links), CaptureError> {
        let namesakes = self.places.get(&function.name).cloned().unwrap_or_default();
        let in_module = namesakes.iter().filter(|(_, module)| *module == function.module);
        let addresses: Vec<u64> = in_module.map(|place| place.0).collect();
        for address in addresses.iter().flat_map(|&address| [address, address + LANDING_PAD]) {
            self.ids
                .insert(address, id, 0)
                .map_err(CaptureError::of("cannot list the functions"))?;
        }
        let refused = |why: &str| Err(CaptureError::Refused(why.into()));
        let by_fentry = match (&addresses[..], &function.module) {
            ([], _) => refused("/proc/kallsyms does not give its address"),
            _ if self.hook == KernelHook::Kprobe => refused("not wanted"),
            ([_], None) => self.fentry(object, &function.name),
            (_, None) => {
                refused("several functions have that name, which fentry cannot tell apart")
            }
            (_, Some(_)) => refused("it is in a module, which takes a kprobe"),
        };
        match by_fentry {
            Ok(links) => return Ok((KernelHook::Fentry, links)),
            Err(error) if self.hook == KernelHook::Fentry || addresses.is_empty() => {
                return Err(error);
            }
            Err(_) => {}
        }
        let points = match &function.module {
            Some(module) => vec![(format!("{module}:{}", function.name), 0)],
            None if namesakes.len() == 1 => vec![(function.name.clone(), 0)],
            None => addresses
                .iter()
                .map(|address| (BASE.into(), address.wrapping_sub(self.base)))
                .collect(),
        };
        // Some of the namesakes may be notrace.
        let mut links = Links::default();
        let tries = points.iter().map(|(symbol, offset)| self.kprobe(object, symbol, *offset));
        let tries = tries.map(|placed| placed.map(|placed| links.append(placed)));
        tries.reduce(Result::or).transpose()?;
        Ok((KernelHook::Kprobe, links))
    }

    /// A program is loaded for one function, and its link keeps it alive.
    fn fentry(&self, object: &mut Object, function: &str) -> Result<Links, CaptureError> {
        let mut links = Links::default();
        macro_rules! hook {
            ($type:ty, $name:expr) => {{
                let hook: &mut $type = program(&mut object.ebpf, $name)?;
                hook.load(function, &object.btf).map_err(load_failure($name))?;
                let link = hook.attach().and_then(|link| hook.take_link(link));
                object.unloaded.extend(hook.fd().ok().and_then(|fd| fd.try_clone().ok()));
                let _ = hook.unload();
                links.push(link.map_err(CaptureError::of("cannot attach fentry"))?);
            }};
        }
        hook!(FExit, &format!("funcs_fexit{}", self.variant));
        hook!(FEntry, "funcs_fentry");
        Ok(links)
    }

    fn kprobe(
        &mut self,
        object: &mut Object,
        symbol: &str,
        offset: u64,
    ) -> Result<Links, CaptureError> {
        let names = [format!("funcs_kretprobe{}", self.variant), "funcs_kprobe".into()];
        if !self.kprobes_loaded {
            for name in &names {
                program::<KProbe>(&mut object.ebpf, name)?.load().map_err(load_failure(name))?;
            }
            self.kprobes_loaded = true;
        }
        let mut links = Links::default();
        for name in &names {
            let hook: &mut KProbe = program(&mut object.ebpf, name)?;
            let link = hook.attach(symbol, offset).and_then(|link| hook.take_link(link));
            links.push(link.map_err(CaptureError::of("cannot place a kprobe"))?);
        }
        Ok(links)
    }
}
