use crate::{Abi, EventFormat, Kernel, Raw};

const FIELDS: &str = "name: e\nID: 7\nformat:
    field:unsigned short common_type; offset:0; size:2; signed:0;
    field:short small; offset:2; size:2; signed:1;
    field:unsigned int bits; offset:4; size:4; signed:0;
    field:void * at; offset:8; size:8; signed:0;
    field:__u8 addr[4]; offset:16; size:4; signed:0;
    field:__data_loc char[] path; offset:20; size:4; signed:0;";

fn printed(print_fmt: &str) -> String {
    let [little, big] = [false, true].map(|big_endian| {
        let abi = Abi { big_endian, long: 8 };
        let text = format!("{FIELDS}\nprint fmt: {print_fmt}\n");
        let format = EventFormat::parse("s", text.as_bytes(), abi).unwrap();
        let mut data = Vec::new();
        for (value, size) in [(7, 2), (-2i64 as u64, 2), (0x15, 4), (0x1010, 8)] {
            abi.put(&mut data, value, size);
        }
        data.extend([10, 0, 0, 1]);
        abi.put(&mut data, 4 << 16 | 24, 4);
        data.extend(b"/ab\0");
        let kallsyms = "1000 T _stext\n1008 t f\t[m]\n1040 t g\t[m]\n".to_owned();
        let kernel = Kernel::new(abi, kallsyms, b"0x1010 : \"a\\tb\"\n");
        let mut out = Vec::new();
        Raw { format: &format, data: &data, kernel: &kernel }.print(&mut out);
        String::from_utf8(out).unwrap()
    });
    assert_eq!(little, big);
    little
}

#[test]
fn numbers_follow_c() {
    let cases = [
        (
            r#""%d %u %lu", REC->small, REC->small, (unsigned long)(u8)REC->small"#,
            "-2 4294967294 254",
        ),
        (
            r#""[%5d|%-5d|%05d|%#x|%.3x|%+d]", REC->small, 1, -1, 0, 10, 1"#,
            "[   -2|1    |-0001|0x0|00a|+1]",
        ),
        (r#""%d %d", REC->small < REC->bits, REC->small < 0"#, "0 1"),
        (r#""%d %ld", 1 + 2 * 3 << 1 | 1, (long)-7 / 2 % (REC)->bits"#, "15 -3"),
        (r#""%lx %c%%", ~0U + 0UL, REC->bits & 1 ? 'y' : 'n'"#, "ffffffff y%"),
        (r#""%d %d", REC->addr[0], __get_dynamic_array_len(path) / sizeof(u16)"#, "10 2"),
    ];
    cases.iter().for_each(|(source, expected)| assert_eq!(printed(source), *expected));
}

#[test]
fn helpers_print_as_the_kernels_do() {
    let cases = [
        (
            r#""%s", __print_flags(REC->bits, "|", { 1, "A" }, { 2, "B" }, { (gfp_t)4, "C" })"#,
            "A|C|0x10",
        ),
        (
            r#""%s", __print_symbolic(REC->bits, { UNKNOWN, "A" }, { 21, "B" }, { -1, ((void *)0) })"#,
            "B",
        ),
        (r#""%-5s|%.*s|%s", __get_str(path), 2, __get_str(path), REC->at"#, "/ab  |/a|a\tb"),
        (r#""%ps %pS", REC->at, (void *)((unsigned long)(_stext) + 9)"#, "f [m] f+0x1/0x38 [m]"),
        (r#""%pI4 " "%s", REC->addr, __print_hex(REC->addr, 2)"#, "10.0.0.1 0a 00"),
        (r#""%s %p", __print_array(REC->addr, 2, 1), REC->at"#, "{0xa,0x0} 0000000000001010"),
    ];
    cases.iter().for_each(|(source, expected)| assert_eq!(printed(source), *expected));
}

#[test]
fn what_needs_the_kernel_prints_as_pairs() {
    let deep = format!("\"%d\", {}1{}", "(".repeat(9999), ")".repeat(9999));
    let long = format!("\"%d\", REC->bits{}", "+1".repeat(9999));
    for source in [r#""%u", jiffies_to_msecs(REC->bits)"#, r#""%d", 1 / 0"#, "\"%d", &deep, &long] {
        assert_eq!(printed(source), "small=-2 bits=21 at=0x1010 addr={0xa,0x0,0x0,0x1} path=/ab");
    }
}
