//! The functions and programs that a probe would misread or break.

use holdup_model::{FuncsNote, Loss, Name};
use holdup_symbols::{Function, Program};
use wildmatch::WildMatch;

use crate::notice;

const NOT_CALLED: (&str, &[&str]) = (
    "is not entered by a call",
    &[
        "*.cold",
        "*.cold.*",
        "_start",
        "__restore_rt",
        "_dl_runtime_*",
        "_dl_start_user",
        "__start_context",
    ],
);

/// A return probe replaces the return address, and these functions use it themselves.
const USE_RETURN_ADDRESS: [(&str, &[&str]); 3] = [
    (
        "returns twice, or on another stack",
        &[
            "*setjmp",
            "*vfork",
            "clone",
            "clone3",
            "__clone*",
            "getcontext",
            "setcontext",
            "swapcontext",
            "__morestack*",
        ],
    ),
    (
        "reads its return address",
        &[
            "dlopen",
            "dlmopen",
            "dlsym",
            "dlvsym",
            "backtrace",
            "*mcount",
            "__fentry__",
            "__x86.get_pc_thunk.*",
            "__x86_*_thunk*",
        ],
    ),
    (
        "unwinds the stack",
        &[
            "_Unwind_*",
            "uw_init_context*",
            "__cxa_throw",
            "__cxa_rethrow",
            "pthread_exit",
            "__pthread_unwind*",
        ],
    ),
];

pub struct Hazards(Vec<(&'static str, WildMatch)>);

impl Hazards {
    pub fn new(return_probes: bool) -> Self {
        let kinds =
            [&NOT_CALLED].into_iter().chain(USE_RETURN_ADDRESS.iter().filter(|_| return_probes));
        let globs = kinds.flat_map(|(why, globs)| globs.iter().map(move |glob| (*why, glob)));
        Self(globs.map(|(why, glob)| (why, WildMatch::new(glob))).collect())
    }

    /// Why a function, given by all its names, cannot be profiled.
    pub fn of(&self, aliases: &[Function]) -> Option<&'static str> {
        aliases.iter().find_map(|function| match function {
            Function { is_entry: true, .. } => Some(NOT_CALLED.0),
            Function { is_ifunc: true, .. } => {
                Some("only picks one of several versions, such as __NAME_avx2, when it is loaded")
            }
            _ => {
                self.0.iter().find(|(_, glob)| glob.matches(function.symbol.as_str())).map(|h| h.0)
            }
        })
    }
}

/// Of what return probes would upset. The warnings are given before the run too, while it can still be stopped.
pub fn warn(file: &Name, program: &Program, notes: &mut Loss) {
    let has = |name: &[u8]| program.imports(name) || program.defines(name);
    let hazards = [
        (
            has(b"__gxx_personality_v0") || has(b"__cxa_throw"),
            "uses C++ exceptions: one that is thrown through a profiled function finds no handler, and ends the program",
        ),
        (
            has(b"rust_eh_personality"),
            "can unwind: a panic that passes through a profiled function ends the program",
        ),
        (
            program.imports(b"pthread_cancel"),
            "cancels threads: one that is inside a profiled function then skips its cleanup",
        ),
        (
            program.imports(b"sigaltstack"),
            "has a signal stack: a profiled function that runs on it can end the program",
        ),
        (
            program.imports(b"swapcontext") || has(b"jump_fcontext"),
            "switches stacks: doing so inside a profiled function can end the program",
        ),
    ];
    for (_, hazard) in hazards.into_iter().filter(|hazard| hazard.0) {
        notice(format_args!("{file} {hazard}"));
        notes.note(FuncsNote::Hazard { file: file.clone(), hazard });
    }
}
