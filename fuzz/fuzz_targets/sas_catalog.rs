//! `.sas7bcat` catalogs, which are read before the data set that they serve.
#![no_main]

use boundlib_formats::{Format, ImportOptions, Source};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = boundlib_fuzz::MemoryFile::new(bytes);
    let mut reading = ImportOptions::default();
    (reading.format, reading.catalog) = (Some(Format::Xpt), Some(file.as_ref().into()));
    let _ = Source::open(&file, &reading);
});
