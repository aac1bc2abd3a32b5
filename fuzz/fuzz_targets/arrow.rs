//! Arrow files and streams, whose sizes are checked on the way to Arrow's reader.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| boundlib_fuzz::read(bytes, boundlib_formats::Format::Arrow));
