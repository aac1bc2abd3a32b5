//! Small files that claim or unpack to a great deal, and tables that are small only while they are encoded.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, DictionaryArray, Int8Array, Int64Array, NullArray, RecordBatch, StringArray};
use boundlib_formats::{Error, ExportOptions, ImportOptions, Source, export_to};
use parquet::arrow::ArrowWriter;
use parquet::basic::Encoding;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use serde_json::json;

use crate::files::{read, stream, written};
use crate::records_support::temporary;

fn batch(array: ArrayRef) -> [RecordBatch; 1] {
    [RecordBatch::try_from_iter([("a", array)]).unwrap()]
}

#[track_caller]
fn assert_past_the_limit(name: &str, file: &[u8]) {
    assert!(file.len() <= 1024, "{}", file.len());
    let error = read(name, file, json!({})).err().unwrap();
    assert!(matches!(&error, Error::Limit(message) if message.contains("128 MiB")), "{error}");
}

fn replaced(file: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let at = memchr::memmem::find(file, old).unwrap();
    [&file[..at], new, &file[at + new.len()..]].concat()
}

#[test]
fn a_packed_json_row_of_millions_of_values_is_refused() {
    let row = format!("{{\"a\":[{}0]}}", "0,".repeat(2_500_000));
    assert_past_the_limit("t.jsonl.zst", &zstd::encode_all(row.as_bytes(), 1).unwrap());
}

#[test]
fn an_arrow_batch_that_claims_too_much_is_refused() {
    let zeros = batch(Arc::new(Int64Array::from(vec![0; 12_345])));
    for name in ["t.arrow", "t.arrows"] {
        let file = written(name, &zeros, json!({"compression": "zstd"})).unwrap();
        assert_past_the_limit(
            name,
            &replaced(&file, &(8 * 12_345u64).to_le_bytes(), &(1u64 << 40).to_le_bytes()),
        );
        assert_past_the_limit(
            name,
            &written(name, &batch(Arc::new(NullArray::new(1 << 40))), json!({})).unwrap(),
        );
    }
}

#[test]
fn a_parquet_page_that_claims_too_much_is_refused() {
    let file = written("t.parquet", &batch(Arc::new(Int64Array::from(vec![7]))), json!({})).unwrap();
    // The header of a dictionary page: its type, its unpacked size, its packed size, and its number of values.
    let huge = [0xfe, 0xff, 0xff, 0xff, 0x0f];
    let large_page = [&b"PAR1\x15\x04\x15"[..], &huge, b"\x15\x02\x4c\x15\x02"].concat();
    let many_values = [&b"PAR1\x15\x04\x15\x10\x15\x02\x4c\x15"[..], &huge].concat();
    for start in [large_page, many_values] {
        assert_past_the_limit("t.parquet", &replaced(&file, b"PAR1", &start));
    }
}

/// 2,000 rows of one value of 100 kB.
fn long_category() -> [RecordBatch; 1] {
    let values = Arc::new(StringArray::from(vec!["x".repeat(100_000)]));
    batch(Arc::new(DictionaryArray::new(Int8Array::from(vec![0; 2000]), values)))
}

#[test]
fn a_category_is_spelled_out_a_few_rows_at_a_time() {
    /// Takes one large write, and fails the next.
    struct First(Option<usize>);
    impl Write for First {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            match self.0 {
                Some(_) => return Err(std::io::ErrorKind::BrokenPipe.into()),
                None => self.0 = (bytes.len() > 100_000).then_some(bytes.len()),
            }
            Ok(bytes.len())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut output = First(None);
    export_to(stream(&long_category()), &mut output, &ExportOptions::default()).unwrap_err();
    assert!(output.0.unwrap() < 2 << 20);
}

#[test]
fn a_long_value_in_a_parquet_dictionary_makes_batches_short() {
    let file = temporary(&written("t.parquet", &long_category(), json!({})).unwrap());
    let source = Source::open(&file, &ImportOptions::default()).unwrap();
    let rows = source.read(|mut table| Ok::<_, Error>(table.next().unwrap()?.num_rows())).unwrap();
    assert!(rows[0] < 1000);
}

/// A page of strings whose values start with `values`, which stand in for longer ones.
fn delta_page(encoding: Encoding, version: WriterVersion, values: &[u8]) -> Vec<u8> {
    let texts = batch(Arc::new(StringArray::from(vec![Some("a".repeat(60)), None, Some("b".repeat(60))])));
    let properties = WriterProperties::builder().set_dictionary_enabled(false).set_encoding(encoding);
    let properties = properties.set_writer_version(version).set_statistics_enabled(EnabledStatistics::None);
    let mut writer = ArrowWriter::try_new(Vec::new(), texts[0].schema(), Some(properties.build())).unwrap();
    writer.write(&texts[0]).unwrap();
    let file = writer.into_inner().unwrap();
    assert_eq!(read("t.parquet", &file, json!({})).unwrap().batch, texts[0]);
    // Blocks of 128 values in 4 miniblocks, and 2 values.
    replaced(&file, b"\x80\x01\x04\x02", values)
}

#[test]
fn delta_strings_that_claim_too_much_are_refused() {
    let countless = b"\x80\x01\x04\xff\xff\xff\xff\x7f\x00";
    let countless_suffixes = [&b"\x80\x01\x04\x01\x00"[..], countless].concat();
    // 100 prefixes of 64 MiB, in miniblocks of no bits.
    let long_prefixes = b"\x80\x01\x04\x64\x80\x80\x80\x40\x00\x00\x00\x00\x00\x80\x01\x04\x64\x00";
    for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
        assert_past_the_limit(
            "t.parquet",
            &delta_page(Encoding::DELTA_LENGTH_BYTE_ARRAY, version, countless),
        );
        for values in [&countless[..], &countless_suffixes, long_prefixes] {
            assert_past_the_limit("t.parquet", &delta_page(Encoding::DELTA_BYTE_ARRAY, version, values));
        }
    }
}
