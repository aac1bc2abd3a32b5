#![no_main]

use boundlib::fuzzing::{Target, run};

libfuzzer_sys::fuzz_target!(init: boundlib_fuzz::sow(Target::FreeList), |input: &[u8]| {
    run(Target::FreeList, input);
});
