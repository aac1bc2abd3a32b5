//! CSV and JSON Lines. What imports must be valid Arrow, and must export or be refused.
//!
//! An input is two bytes of options, then the file.
#![no_main]

use boundlib::arrow_array::{RecordBatchIterator, RecordBatchReader};
use boundlib_formats::{Error, ExportOptions, Format, ImportOptions, Source, export_to};

const TYPES: [&str; 8] =
    ["int8", "uint64", "float32", "decimal(12,2)", "date:%d/%m/%Y", "bool", "timestamp", "string"];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [kind, flags, text @ ..] = bytes else { return };
    let file = boundlib_fuzz::MemoryFile::new(text);
    let flag = |bit: u8| (flags >> bit) & 1 == 1;
    let mut reading = ImportOptions::default();
    reading.format = Some(if kind & 1 == 0 { Format::Csv } else { Format::JsonLines });
    if kind & 2 != 0 {
        reading.types.insert("a".into(), TYPES[usize::from(kind >> 2) % TYPES.len()].into());
    }
    reading.reject = flag(7).then(Default::default);
    if kind & 1 == 0 {
        reading.header = flag(0).then_some(flag(1));
        reading.quotes = flag(2).then_some(false);
        reading.decimal = flag(3).then_some(',');
        reading.day_first = flag(4).then_some(flag(1));
        (reading.keep_spaces, reading.pad_rows) = (flag(5), flag(6));
    }
    let mut writing = ExportOptions::default();
    writing.format = reading.format;
    let _: Result<_, Error> = Source::open(&file, &reading).and_then(|source| {
        source.read(|table| {
            let schema = table.schema();
            let batches = table.inspect(|batch| {
                for column in batch.iter().flat_map(|batch| batch.columns()) {
                    column.to_data().validate_full().expect("the import gave an invalid array");
                }
            });
            export_to(RecordBatchIterator::new(batches, schema), std::io::sink(), &writing)
        })
    });
});
