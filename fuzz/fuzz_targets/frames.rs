#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = boundlib_mover::parse_untrusted(input);
});
