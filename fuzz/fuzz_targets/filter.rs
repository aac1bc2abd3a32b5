#![no_main]

use boundlib::fuzzing::{Target, run};

libfuzzer_sys::fuzz_target!(init: boundlib_fuzz::sow(Target::Filter), |input: &[u8]| {
    run(Target::Filter, input);
});
