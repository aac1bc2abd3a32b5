//! Parquet files, whose sizes and checksums are checked on the way to Arrow's reader.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| boundlib_fuzz::read(bytes, boundlib_formats::Format::Parquet));
