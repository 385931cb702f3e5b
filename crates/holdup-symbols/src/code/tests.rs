use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use proptest::prelude::*;

use super::*;

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A library of functions, each given by its name and its code, and their addresses.
fn assemble(functions: &[(String, String)]) -> (Code, BTreeMap<String, u64>) {
    let folder = tempfile::tempdir().unwrap();
    let [source, library] = ["a.s", "a.so"].map(|name| folder.path().join(name));
    let text = functions.iter().map(|(name, code)| {
        format!(".text; .type {name}, @function; {name}: {code}\n.size {name}, . - {name}\n")
    });
    fs::write(&source, text.collect::<String>()).unwrap();
    output(Command::new("cc").args(["-shared", "-nostdlib", "-o"]).args([&library, &source]));
    let program = Program::open(&library).unwrap();
    let addresses = program.functions().into_iter().map(|f| (f.symbol.to_string(), f.address));
    let addresses = addresses.collect();
    (Code::new(program), addresses)
}

#[test]
fn each_kind_of_ending_is_told_from_the_others() {
    let cases = [
        ("plain", "test %edi, %edi; je 1f; ret; 1: rep ret", "ret ret"),
        ("tail", "test %edi, %edi; jne plain; jmp plain", "Code Code"),
        ("import", "jmp usleep@PLT", "Import"),
        ("by_slot", "jmp *usleep@GOTPCREL(%rip)", "Import"),
        ("pointer", "jmp *8(%rdi)", "Computed"),
        ("spin", "dec %edi; jg spin; ret", "ret OwnEntry"),
        ("hot", "jne hot.cold; 9: ret", "ret ret"),
        ("hot.cold", "js 9b; ret", "ret Code"),
        ("locks", "je 1f; lock; 1: incl (%rdi); ret", "ret"),
        ("aborts", "call abort@PLT", ""),
        ("falls", "inc %eax", "Unknown"),
        ("pushes", "push %rdi; ret", "Unknown"),
        ("hides", "jmp 1f; .byte 0xc3; 1: ret", "ret"),
        (
            "switch",
            "lea 3f(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax
             1: ret; 2: ret; .pushsection .rodata; 3: .long 1b - 3b, 2b - 3b; .popsection",
            "ret ret",
        ),
        (
            "goto",
            ".cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; jmp *%rdi; pop %rbx; ret; .cfi_endproc",
            "ret",
        ),
        ("table", "lea 1f(%rip), %rax; jmp *(%rax,%rdi,8); 1: .byte 0xc3", "HoldsData"),
        ("overlaps", "jmp 1f + 1; 1: mov $0xc3, %eax; ret", "Undecodable"),
        ("retpoline", "call 1f; pause; 1: mov %rax, (%rsp); ret", "Undecodable"),
        ("prefixed", "ds ret", "ExitCannotBeProbed"),
    ];
    let (mut code, addresses) = assemble(&cases.map(|case| (case.0.into(), case.1.into())));
    for (name, _, expected) in cases {
        let found = code.exits(addresses[name]).map_or_else(
            |doubt| vec![format!("{doubt:?}")],
            |exits| {
                let jumps = exits.jumps.iter().map(|jump| format!("{:?}", jump.to));
                exits.returns.iter().map(|_| "ret".into()).chain(jumps).collect()
            },
        );
        let kinds: Vec<_> = found.iter().filter_map(|exit| exit.split('(').next()).collect();
        assert_eq!(kinds.join(" "), expected, "{name}");
    }
}

#[test]
fn callers_are_all_known_only_if_nothing_else_leads_to_a_function() {
    let names = ["called", "jumped_to", "taken", "stored", "before_loop"];
    let caller = "call called; call jumped_to; call taken; call stored; call before_loop
                  1: dec %eax; jg 1b; lea taken(%rip), %rax; jmp jumped_to
                  .pushsection .data; .quad stored; .popsection";
    let functions = names.map(|name| (name.into(), "nop; ret".into())).into_iter();
    // The first function is where the code's segment starts, whose address is in the file anyway.
    let first = [("caller".into(), caller.into())].into_iter();
    let (code, addresses) = assemble(&first.chain(functions).collect::<Vec<_>>());
    let callers = code.callers(&names.map(|name| addresses[name]).into());
    let found =
        names.map(|name| &callers[&addresses[name]]).map(|c| (c.return_sites.len(), c.are_all));
    assert_eq!(found, [(1, true), (1, false), (1, false), (1, false), (0, false)]);
}

#[test]
fn the_exits_of_the_c_library_are_returns_and_jumps_to_objdump_too() {
    let path = output(Command::new("cc").arg("-print-file-name=libc.so.6"));
    let listing = output(Command::new("objdump").args(["-d", "--no-show-raw-insn", path.trim()]));
    let lines = listing.lines().filter_map(|line| line.trim().split_once(":\t"));
    let lines: BTreeMap<_, _> =
        lines.filter_map(|(at, text)| Some((u64::from_str_radix(at, 16).ok()?, text))).collect();
    let program = Program::open(Path::new(path.trim())).unwrap();
    let functions: BTreeSet<_> = program.functions().iter().map(|f| f.address).collect();
    let mut code = Code::new(program);
    let known: Vec<_> = functions.iter().filter_map(|&start| code.exits(start).ok()).collect();
    assert!(known.len() * 100 >= functions.len() * 99, "{} of {}", known.len(), functions.len());
    for exits in known {
        assert!(exits.returns.iter().all(|at| lines[at].contains("ret")), "{exits:x?}");
        let is_right =
            |jump: &Jump| lines[&jump.address].contains('j') || jump.to == Destination::Unknown;
        assert!(exits.jumps.iter().all(is_right), "{exits:x?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_return_in_any_bytes_is_at_a_return_opcode(
        bodies in prop::collection::vec(prop::collection::vec(prop_oneof![any::<u8>(), Just(0xc3), Just(0x74), 0..8u8], 1..24), 2000),
    ) {
        let source = |(index, body): (usize, &Vec<u8>)| {
            (format!("f{index}"), body.iter().map(|byte| format!(".byte {byte};")).collect())
        };
        let (mut code, addresses) = assemble(&bodies.iter().enumerate().map(source).collect::<Vec<_>>());
        code.callers(&addresses.values().copied().collect());
        let known: Vec<_> = addresses.values().filter_map(|&start| code.exits(start).ok()).collect();
        prop_assert!(!known.is_empty());
        for at in known.into_iter().flat_map(|exits| exits.returns) {
            let is_prefix = |byte: &u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3);
            let opcode = code.elf().code_from(at, 15).unwrap().into_iter().find(|byte| !is_prefix(byte));
            prop_assert!(matches!(opcode, Some(0xc2 | 0xc3)));
        }
    }
}
