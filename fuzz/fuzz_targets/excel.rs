//! Excel workbooks.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| boundlib_fuzz::import(bytes, boundlib_formats::Format::Excel));
