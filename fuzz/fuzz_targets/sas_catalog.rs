//! `.sas7bcat` catalogs, which are read before the data set that they serve.
#![no_main]

use boundlib_formats::{Format, ImportOptions, Source};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let mut reading = ImportOptions::default();
    (reading.format, reading.catalog) = (Some(Format::Xpt), Some(file.path().into()));
    let _ = Source::open(&file, &reading);
});
