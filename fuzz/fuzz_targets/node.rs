#![no_main]

use boundlib::fuzzing::{Target, run};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    run(Target::Node, input);
});
