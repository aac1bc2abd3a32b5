#![no_main]

use boundlib::fuzzing::{Target, run};

libfuzzer_sys::fuzz_target!(init: boundlib_fuzz::sow(Target::Codebook), |input: &[u8]| {
    run(Target::Codebook, input);
});
