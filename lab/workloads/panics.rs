//! Calls `serve` 20 times under `catch_unwind`. Every fifth call panics.

use std::hint::black_box;
use std::time::Duration;
use std::{panic, thread};

#[inline(never)]
fn serve(request: u32) {
    assert!(request % 5 != 4, "a bad request");
    thread::sleep(Duration::from_millis(2));
}

fn main() {
    panic::set_hook(Box::new(|_| {}));
    let fails = |&request: &u32| panic::catch_unwind(|| serve(black_box(request))).is_err();
    assert_eq!((0..20).filter(fails).count(), 4);
}
