//! `.sas7bdat` and `.xpt` files. What imports must export to `.xpt` or be refused, and never panic.
#![no_main]

use boundlib_formats::{Error, ExportOptions, Format, ImportOptions, Source, export_to};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let format = if bytes.starts_with(b"HEADER") { Format::Xpt } else { Format::Sas7bdat };
    let special_missing = bytes.last().is_some_and(|byte| byte % 2 == 1);
    let reading = ImportOptions { format: Some(format), special_missing, ..Default::default() };
    let writing = ExportOptions { format: Some(Format::Xpt), xpt_version: Some(8), ..Default::default() };
    let _: Result<_, Error> = Source::open(&file, &reading)
        .and_then(|source| source.read(|table| export_to(table, std::io::sink(), &writing)));
});
