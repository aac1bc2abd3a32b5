use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int64Type};
use arrow_array::{Array, ArrayRef, DictionaryArray, RecordBatch};
use arrow_buffer::i256;
use arrow_schema::DataType;
use serde_json::{Value, json};

use crate::files::{corpus_files, read, read_path, refusal, written};

/// Compares a flat column with its entry in Arrow's integration JSON, and says whether it could.
fn check_against_json(array: &ArrayRef, expected: &[&Value]) -> bool {
    let list = |key| expected.iter().filter_map(|batch| batch[key].as_array()).flatten().collect::<Vec<_>>();
    let (values, validity, data) = (list("DATA"), list("VALIDITY"), array.to_data());
    let data_type = array.data_type();
    let is_integer =
        data_type.is_primitive() && !data_type.is_floating() && !matches!(data_type, DataType::Interval(_));
    if !(is_integer || *data_type == DataType::Utf8) {
        return false;
    }
    assert_eq!(values.len(), array.len());
    for (row, value) in values.iter().enumerate() {
        assert_eq!(array.is_valid(row), validity[row] == 1);
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        match data_type.primitive_width() {
            _ if array.is_null(row) => {}
            Some(width) => assert_eq!(
                data.buffers()[0][row * width..][..width],
                i256::from_string(&text).unwrap().to_le_bytes()[..width]
            ),
            None => assert_eq!(array.as_string::<i32>().value(row), text),
        }
    }
    true
}

#[test]
fn arrow_corpus_files_match_their_answers_and_survive_export() {
    let (files, mut checked) = (corpus_files("arrow", "arrow_file"), 0);
    for path in &files {
        let batch = read_path(path, json!({})).unwrap().batch;
        assert_eq!(read_path(&path.with_extension("stream"), json!({})).unwrap().batch, batch, "{path:?}");
        let packed = std::fs::File::open(path.with_extension("json.gz")).unwrap();
        let answer: Value =
            serde_json::from_str(&std::io::read_to_string(flate2::read::GzDecoder::new(packed)).unwrap())
                .unwrap();
        let batches = answer["batches"].as_array().unwrap();
        assert_eq!(
            batches.iter().map(|batch| batch["count"].as_u64().unwrap()).sum::<u64>(),
            batch.num_rows() as u64
        );
        for (index, array) in batch.columns().iter().enumerate() {
            let expected: Vec<_> = batches.iter().map(|batch| &batch["columns"][index]).collect();
            checked += usize::from(check_against_json(array, &expected));
        }
        let batches = [batch];
        for name in ["t.arrow", "t.arrows"] {
            let file = written(name, &batches, json!({"compression": "zstd"})).unwrap();
            assert_eq!(read(name, file, json!({})).unwrap().batch, batches[0], "{path:?}");
        }
        for name in ["t.parquet", "t.csv", "t.jsonl"] {
            match written(name, &batches, json!({})) {
                Ok(file) if name == "t.parquet" => {
                    assert_eq!(read(name, file, json!({})).unwrap().batch.num_rows(), batches[0].num_rows())
                }
                Ok(_) => {}
                Err(error) => assert!(error.to_string().contains("export to Arrow"), "{path:?}: {error}"),
            }
        }
    }
    assert!(files.is_empty() || checked > 150, "{checked}");
}

#[test]
fn parquet_corpus_files_match_their_answers_and_survive_export() {
    for path in corpus_files("parquet", "parquet") {
        let table = read_path(&path, json!({})).unwrap();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if let Ok(answer) = csv::Reader::from_path(path.with_file_name(format!("{name}_expect.csv"))) {
            let records: Vec<_> = answer.into_records().map(Result::unwrap).collect();
            for column in 0..table.batch.num_columns() {
                let expected = records
                    .iter()
                    .map(|record| if record[column].is_empty() { "∅" } else { &record[column] });
                assert_eq!(table.column(column), expected.collect::<Vec<_>>(), "{name}");
            }
        }
        if name == "int96_from_spark" {
            let counts = arrow_cast::cast(table.batch.column(0), &DataType::Int64).unwrap();
            let counts: Vec<_> = counts.as_primitive::<Int64Type>().iter().flatten().collect();
            assert_eq!(
                counts,
                [
                    1704141296123456,
                    1704070800000000,
                    253402225200000000,
                    1735599600000000,
                    9089380393200000000
                ]
            );
        }
        let file = written("t.parquet", std::slice::from_ref(&table.batch), json!({})).unwrap();
        assert_eq!(
            read("named.csv", file, json!({})).unwrap().batch.columns(),
            table.batch.columns(),
            "{name}"
        );
    }
}

fn categories(values: &[Option<&str>]) -> RecordBatch {
    let array: ArrayRef = Arc::new(values.iter().copied().collect::<DictionaryArray<Int8Type>>());
    RecordBatch::try_from_iter_with_nullable([("kind", array, true)]).unwrap()
}

#[test]
fn batches_with_different_dictionaries_fit_an_arrow_file() {
    let batches = [
        categories(&[Some("a"), Some("b")]),
        categories(&[Some("c"), None, Some("a")]),
        categories(&[Some("b")]),
    ];
    let file = written("t.arrow", &batches, json!({})).unwrap();
    assert_eq!(read("t.arrow", file, json!({})).unwrap().column(0), ["a", "b", "c", "∅", "a", "b"]);
}

#[test]
fn options_that_would_be_ignored_are_refused() {
    let batches = [categories(&[Some("a")])];
    let file = written("t.parquet", &batches, json!({})).unwrap();
    assert!(refusal("t.parquet", file, json!({"types": {"kind": "string"}})).contains("--type"));
    assert!(refusal("t.dat", "a\n1\n", json!({"recfm": "FB"})).contains("--copybook"));
    assert!(
        written("t.csv", &batches, json!({"compression": "gzip"})).unwrap_err().to_string().contains(".gz")
    );
}

#[test]
fn cut_and_mislabelled_files_are_refused() {
    for name in ["t.parquet", "t.arrow", "t.arrows"] {
        let file = written(name, &[categories(&[Some("a")])], json!({})).unwrap();
        for broken in [&file[..file.len() - 20], b"id,name\n1,Ann\n", b""] {
            let message = refusal(name, broken, json!({}));
            assert!(message.contains(name) && message.contains("not a readable"), "{message}");
        }
    }
}
