//! Every SAS file of the corpus against its answer.

use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_schema::DataType;
use chrono::{NaiveDate, NaiveDateTime};
use serde_json::json;

use crate::records_support::{Imported, corpus, export, import, mutate, shown, temporary};

fn lines(path: &Path, delimiter: u8) -> Vec<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_path(path)
        .unwrap();
    let text =
        |record: csv::ByteRecord| record.iter().map(|cell| String::from_utf8_lossy(cell).into()).collect();
    reader.byte_records().map(|record| text(record.unwrap())).collect()
}

/// `tolerance` is relative: some answers are rounded to about 15 digits.
fn assert_matches(table: &Imported, answer: &Path, tolerance: f64) {
    let rows = lines(answer, b',');
    assert_eq!(table.names().join(",").to_lowercase(), rows[0].join(",").to_lowercase(), "{answer:?}");
    assert_eq!(table.batch.num_rows(), rows.len() - 1, "{answer:?}");
    for (column, array) in table.batch.columns().iter().enumerate() {
        for (index, found) in shown(array).iter().enumerate() {
            let expected = rows[index + 1][column].as_str();
            let agrees = match array.data_type() {
                _ if array.is_null(index) => matches!(expected, "" | "NaN"),
                DataType::Utf8 => found == expected,
                DataType::Float64 => {
                    let value = array.as_primitive::<Float64Type>().value(index);
                    expected
                        .parse::<f64>()
                        .is_ok_and(|expected| (value - expected).abs() <= tolerance * value.abs().max(1.0))
                }
                _ => format!("{:0>8}", expected.trim_end_matches(".000000")) == *found,
            };
            assert!(agrees, "{answer:?}, row {index}, column {column}: {found:?}, not {expected:?}");
        }
    }
}

fn assert_description(table: &Imported, answer: &Path) {
    let rows = lines(answer, b',');
    for row in rows.iter().skip(1).filter(|row| row.len() == 6) {
        let found = ["length", "format", "label"].map(|key| table.metadata(&row[1], key));
        assert_eq!(found, row[3..], "{answer:?}");
    }
    let label = rows.iter().find_map(|row| row[0].strip_prefix("File label: ")).unwrap();
    assert_eq!(table.batch.schema().metadata().get("label").map_or("", String::as_str), label);
}

/// The files whose answers need more than a comparison with `NAME.csv`. Each has a test below.
const PRINTED: [&str; 11] = [
    "date_formats",
    "date_leap_days",
    "date_format_date",
    "date_format_e8601dn",
    "date_format_yymmdd",
    "date_format_e8601tm",
    "missing_test",
    "test_data_linux",
    "sample",
    "sample_bincompressed",
    "sample_zero_rows.derived",
];

fn data_files(root: &Path) -> Vec<std::path::PathBuf> {
    let folders = std::fs::read_dir(root).unwrap().map(|folder| folder.unwrap().path());
    let files =
        folders.flat_map(|folder| std::fs::read_dir(folder).unwrap()).map(|file| file.unwrap().path());
    let mut files: Vec<_> = files
        .filter(|path| ["sas7bdat", "xpt", "xpt8"].iter().any(|end| path.extension().unwrap() == *end))
        .collect();
    files.sort();
    files
}

#[test]
fn values_and_descriptions() {
    let Some(root) = corpus("sas") else { return };
    let files = data_files(&root);
    assert!(files.len() >= 51);
    for path in files {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let beside =
            |end: &str| Some(path.with_file_name(format!("{stem}{end}"))).filter(|path| path.exists());
        let typed = import(&path, json!({"special_missing": false})).unwrap();
        if let Some(answer) = beside("_meta.csv") {
            assert_description(&typed, &answer);
        }
        if let Some(answer) = beside(".derived.csv").or(beside(".xpt8.derived.csv")) {
            // This one's header lies, and the import says so.
            let encoding = (stem == "test16").then_some("utf-8");
            assert_eq!(typed.notes.contains("--encoding utf-8"), encoding.is_some(), "{path:?}");
            assert_matches(
                &import(&path, json!({"raw_dates": true, "encoding": encoding, "special_missing": false}))
                    .unwrap(),
                &answer,
                0.0,
            );
        } else if !PRINTED.contains(&stem) {
            assert_matches(&typed, &beside(".csv").unwrap(), 1e-13);
        }
    }
}

#[test]
fn every_file_survives_export() {
    let Some(root) = corpus("sas") else { return };
    for path in data_files(&root).iter().filter(|path| !path.ends_with("chinese_column_fails.sas7bdat")) {
        let table = import(path, json!({"special_missing": true})).unwrap();
        let bytes = export(&table.batch, json!({"format": "xpt", "xpt_version": 8})).unwrap();
        let again = import(temporary(&bytes).path(), json!({"special_missing": true})).unwrap();
        assert_eq!(again.batch.columns(), table.batch.columns(), "{path:?}");
        assert_eq!(again.names(), table.names());
        for (name, key) in
            table.names().iter().flat_map(|name| [(name, "label"), (name, "format"), (name, "informat")])
        {
            assert_eq!(again.metadata(name, key), table.metadata(name, key), "{path:?}");
        }
    }
}

#[test]
fn samples_as_dates_and_as_numbers() {
    let Some(root) = corpus("sas/pyreadstat") else { return };
    for name in ["sample.sas7bdat", "sample_bincompressed.sas7bdat", "sample.xpt"] {
        assert_matches(&import(&root.join(name), json!({})).unwrap(), &root.join("sample.csv"), 0.0);
        let raw = import(&root.join(name), json!({"raw_dates": true})).unwrap();
        assert_matches(&raw, &root.join("sample_nodate_sas_stata.csv"), 0.0);
    }
    let empty = import(&root.join("sample_zero_rows.derived.xpt"), json!({})).unwrap();
    assert_eq!((empty.batch.num_rows(), empty.batch.num_columns()), (0, 7));
}

#[test]
fn special_missing_values() {
    let Some(root) = corpus("sas/pyreadstat") else { return };
    let path = root.join("missing_test.sas7bdat");
    assert_matches(
        &import(&path, json!({"special_missing": false})).unwrap(),
        &root.join("missing_unformatted.csv"),
        0.0,
    );
    let kept = import(&path, json!({})).unwrap();
    let answer = lines(&root.join("missing_sas_formatted.csv"), b',');
    for (name, letter) in answer[0].iter().zip(&answer[1]).take(7) {
        assert_eq!(kept.column(&format!("{name}_missing")), [letter.as_str()]);
    }
    assert_eq!(kept.batch.num_columns(), 9 + 7);
}

#[test]
fn a_catalog_gives_the_value_labels() {
    let Some(root) = corpus("sas/pyreadstat") else { return };
    let (data, catalog) = (root.join("test_data_linux.sas7bdat"), root.join("test_formats_linux.sas7bcat"));
    let table = import(&data, json!({"catalog": catalog})).unwrap();
    assert_eq!(table.metadata("SEXA", "value_labels"), r#"{"1":"Male","2":"Female"}"#);
    let decoded = String::from_utf8(export(&table.batch, json!({"labels": true})).unwrap()).unwrap();
    assert!(
        decoded.lines().eq(std::fs::read_to_string(root.join("sas_formatted.csv")).unwrap().lines()),
        "{decoded}"
    );

    let (mut random, original) = (fastrand::Rng::with_seed(5), std::fs::read(catalog).unwrap());
    // The formats start on the last page.
    let (index, formats) = original.split_at(0x5020);
    let mut is_refused = || {
        let edited = crate::records_support::mutate(&mut random, &formats[..0x330]);
        let file = temporary(&[index, &edited, &formats[0x330..]].concat());
        import(&data, json!({"catalog": file.path()})).is_err()
    };
    assert!((1..300).contains(&(0..300).filter(|_| is_refused()).count()));
}

/// The answer shows the labels of a format catalog. The data set holds their codes.
#[test]
fn coded_values() {
    let Some(root) = corpus("sas/pyreadstat") else { return };
    let table = import(&root.join("test_data_linux.sas7bdat"), json!({})).unwrap();
    let coded = |row: &Vec<String>| row.join("|").replace("Female", "2").replace("Male", "1");
    assert_eq!(
        table.rows(),
        lines(&root.join("sas_formatted.csv"), b',')[1..].iter().map(coded).collect::<Vec<_>>()
    );
}

/// The answers print one value in many formats. Each column must equal the one whose print loses nothing.
#[test]
fn printed_dates() {
    let Some(root) = corpus("sas/parso") else { return };
    let cases = [
        ("date_format_date", 7, "%d-%b-%Y"),
        ("date_format_yymmdd", 62, "%Y-%m-%d"),
        ("date_format_e8601dn", 1, "%Y-%m-%d"),
        ("date_leap_days", 0, "%d%b%Y"),
    ];
    for (name, column, pattern) in cases {
        let table = import(&root.join(name).with_extension("sas7bdat"), json!({})).unwrap();
        let date = |row: &Vec<String>| {
            NaiveDate::parse_from_str(&row[column], pattern).map_or("null".into(), |date| date.to_string())
        };
        let expected: Vec<String> =
            lines(&root.join(name).with_extension("tsv"), b'\t').iter().map(date).collect();
        for array in table.batch.columns() {
            let days: Vec<String> =
                shown(array).iter().map(|text| text.split('T').next().unwrap().into()).collect();
            assert_eq!(days, expected, "{name}");
        }
    }
    let table = import(&root.join("date_formats.sas7bdat"), json!({})).unwrap();
    let answer = lines(&root.join("date_formats.csv"), b',');
    let moment: NaiveDateTime = answer[1][50].parse().unwrap();
    for (index, found) in table.rows()[0].split('|').enumerate() {
        match index {
            ..49 => assert_eq!(found, answer[1][1]),
            _ => assert_eq!(
                (found.parse::<NaiveDateTime>().unwrap() - moment).num_milliseconds(),
                0,
                "{}",
                answer[0][index]
            ),
        }
    }
    let latest = import(&root.join("../pandas/max_sas_date.sas7bdat"), json!({})).unwrap();
    assert_eq!(
        [&latest.column("dt_as_dt")[0], &latest.column("date_as_date")[0]],
        ["9999-12-31T23:59:59.999", "9999-12-31"]
    );
}

/// SAS prints stars for the times outside one day, which make these columns durations.
#[test]
fn printed_times() {
    let Some(root) = corpus("sas/parso") else { return };
    let table = import(&root.join("date_format_e8601tm.sas7bdat"), json!({})).unwrap();
    let answer = lines(&root.join("date_format_e8601tm.tsv"), b'\t');
    assert_eq!(table.batch.num_rows(), answer.len());
    for array in table.batch.columns() {
        for (micros, row) in
            array.as_primitive::<arrow_array::types::DurationMicrosecondType>().iter().zip(&answer)
        {
            match (micros, row[20].trim().parse::<chrono::NaiveTime>()) {
                (None, _) => assert_eq!(row[20].trim(), "."),
                (Some(micros), Ok(time)) => assert!(
                    ((time - chrono::NaiveTime::MIN).num_microseconds().unwrap() - micros).abs() <= 500
                ),
                (Some(micros), Err(_)) => assert!(!(0..86_400_000_000).contains(&micros)),
            }
        }
    }
}

#[test]
fn mutated_files_never_panic() {
    let Some(root) = corpus("sas") else { return };
    let mut random = fastrand::Rng::with_seed(8);
    for name in
        ["parso/comp_deleted", "parso/all_rand_normal_with_deleted", "parso/date_leap_days", "saslib/cp950"]
    {
        let original = std::fs::read(root.join(name).with_extension("sas7bdat")).unwrap();
        let refused = (0..400).filter(|_| {
            import(temporary(&mutate(&mut random, &original)).path(), json!({"format": "sas7bdat"})).is_err()
        });
        assert!((1..400).contains(&refused.count()));
    }
}
