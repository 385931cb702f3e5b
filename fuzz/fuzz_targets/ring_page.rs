#![no_main]

use holdup_formats::Abi;
use holdup_formats::ring::Page;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for (big_endian, long) in [(false, 8), (false, 4), (true, 8), (true, 4)] {
        let Ok(mut page) = Page::open(bytes, Abi { big_endian, long }) else { continue };
        let mut end = 0;
        while let Ok(Some((_, record))) = page.next(bytes) {
            assert!(end < record.start && record.start <= record.end && record.end <= bytes.len());
            end = record.end;
        }
    }
});
