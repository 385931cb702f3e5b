#![no_main]

use holdup_formats::{Abi, Context, Decoder, EventFormat, Kernel};

// An event's description, a NUL, and a record. The description is also a `trace_printk` format.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (text, record) = input.split_at(input.iter().position(|&byte| byte == 0).unwrap_or(0));
    let abi =
        Abi { big_endian: input.len() % 4 == 1, long: if input.len() % 4 == 2 { 4 } else { 8 } };
    let system = ["ftrace", "syscalls", "ftrace"][input.len() % 3];
    let Some(format) = EventFormat::parse(system, text, abi) else { return };
    let mut data = Vec::new();
    abi.put(&mut data, format.id.into(), 2);
    data.extend_from_slice(record);
    let last_line = text.trim_ascii().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    let strings = [b"0x0 : \"", last_line, b"\""].concat();
    let mut decoder =
        Decoder::new(Kernel::new(abi, "1000 T _stext\n2000 t f\t[m]\n".into(), &strings));
    decoder.add_format(format);
    let context = Context { time: Some(Default::default()), ..Context::default() };
    holdup_fuzz::consume(input, |sink| _ = decoder.decode(context, &data, sink));
});
