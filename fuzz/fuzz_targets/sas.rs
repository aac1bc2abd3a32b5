//! `.sas7bdat` and `.xpt` files. What imports must export to `.xpt` or be refused, and never panic.
#![no_main]

use boundlib_formats::{Error, ExportOptions, Format, ImportOptions, Source, export_to};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = boundlib_fuzz::MemoryFile::new(bytes);
    let format = if bytes.starts_with(b"HEADER") { Format::Xpt } else { Format::Sas7bdat };
    let special_missing = bytes.last().is_some_and(|byte| byte % 2 == 1);
    let (mut reading, mut writing) = (ImportOptions::default(), ExportOptions::default());
    (reading.format, reading.special_missing) = (Some(format), Some(special_missing));
    (writing.format, writing.xpt_version) = (Some(Format::Xpt), Some(8));
    let _: Result<_, Error> = Source::open(&file, &reading)
        .and_then(|source| source.read(|table| export_to(table, std::io::sink(), &writing)));
});
