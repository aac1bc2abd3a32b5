use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::*;
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use boundlib_formats::Error;
use serde_json::{Value, json};

use crate::records_support::{Imported, assert_says, export, import, import_all, mutate, temporary};

fn column(name: &str, array: impl Array + 'static, metadata: &[(&str, &str)]) -> RecordBatch {
    let metadata: HashMap<String, String> =
        metadata.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let field = Field::new(name, array.data_type().clone(), true).with_metadata(metadata);
    RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![Arc::new(array)]).unwrap()
}

fn numbers(values: &[f64], format: &str) -> RecordBatch {
    column("X", Float64Array::from(values.to_vec()), &[("format", format)])
}

fn texts(values: &[&str]) -> RecordBatch {
    column("T", StringArray::from(values.to_vec()), &[])
}

fn write(batch: &RecordBatch, version: u8) -> Result<Vec<u8>, Error> {
    export(batch, json!({"format": "xpt", "xpt_version": version}))
}

fn read(bytes: &[u8], options: Value) -> Result<Imported, Error> {
    import(temporary(bytes).path(), options)
}

fn again(batch: &RecordBatch, version: u8) -> Imported {
    read(&write(batch, version).unwrap(), json!({})).unwrap()
}

#[test]
fn zero_is_zero_and_letters_are_kept() {
    let mut bytes = write(&numbers(&[0.0, -118.625, f64::NAN, f64::NAN], ""), 5).unwrap();
    let rows = bytes.len() - 80;
    assert_eq!(bytes[rows..rows + 17], *b"\0\0\0\0\0\0\0\0\xC2\x76\xA0\0\0\0\0\0.");
    bytes[rows + 24] = b'Q';
    let plain = read(&bytes, json!({"special_missing": false})).unwrap();
    assert_eq!(plain.rows(), ["0.0", "-118.625", "null", "null"]);
    assert!(plain.notes.contains("made null: 1"));
    let kept = read(&bytes, json!({})).unwrap();
    assert_eq!(kept.column("X_missing"), ["null", "null", "null", "Q"]);
    assert!(write(&kept.batch, 5).unwrap().ends_with(&bytes[rows..]));
}

#[test]
fn arrow_types_become_sas_types() {
    let words: DictionaryArray<types::Int8Type> = [Some("é"), None].into_iter().collect();
    let columns: [(&str, ArrayRef); 8] = [
        ("flag", Arc::new(BooleanArray::from(vec![Some(true), None]))),
        ("id", Arc::new(Int64Array::from(vec![1 << 53, -7]))),
        (
            "price",
            Arc::new(
                Decimal128Array::from(vec![1_100_000_000_000_000_000, -5])
                    .with_precision_and_scale(38, 18)
                    .unwrap(),
            ),
        ),
        ("day", Arc::new(Date32Array::from(vec![-719_162, 2_932_896]))),
        ("at", Arc::new(TimestampMillisecondArray::from(vec![-1, 253_402_300_799_999]))),
        ("clock", Arc::new(Time32SecondArray::from(vec![0, 86_399]))),
        ("span", Arc::new(DurationSecondArray::from(vec![-60, 129_600]))),
        ("word", Arc::new(words)),
    ];
    assert_eq!(
        again(&RecordBatch::try_from_iter(columns).unwrap(), 5).rows(),
        [
            "1.0|9007199254740992.0|1.1|0001-01-01|1969-12-31T23:59:59.999|00:00:00|-PT60S|é",
            "null|-7.0|-5e-18|9999-12-31|9999-12-31T23:59:59.999|23:59:59|PT129600S|",
        ]
    );
}

#[test]
fn long_names_labels_and_formats_need_version_8() {
    let label = "L".repeat(256);
    for format in ["VERYLONGFORMAT12.2", "8.2"] {
        let batch = column(
            "a_name_of_many_letters",
            Float64Array::from(vec![1.0]),
            &[("label", &label), ("format", format), ("length", "4")],
        );
        assert_eq!(again(&batch, 8).batch, batch);
        assert_says(write(&batch, 5), &["a_name_of_many_letters", "--xpt-version 8"]);
    }
}

#[test]
fn lengths_grow_to_fit() {
    for (value, length) in [("ab", "3"), ("abcé", "5")] {
        assert_eq!(
            again(&column("T", StringArray::from(vec![value]), &[("length", "3")]), 5)
                .metadata("T", "length"),
            length
        );
    }
    let table = again(&column("X", Float64Array::from(vec![0.1]), &[("length", "3")]), 5);
    assert_eq!((table.rows(), table.metadata("X", "length")), (vec!["0.1".to_owned()], "8".to_owned()));
}

#[test]
fn nothing_is_cut_silently() {
    let one = || Int32Array::from(vec![1]);
    assert_says(write(&texts(&["a", &"é".repeat(101)]), 5), &["row 1", "\"T\"", "200 bytes"]);
    assert_says(write(&numbers(&[1.0, 1e76], ""), 5), &["row 1", "7.2e75"]);
    assert_says(write(&numbers(&[1e-80], ""), 5), &["5.4e-79"]);
    assert_says(write(&numbers(&[f64::INFINITY], ""), 5), &["row 0"]);
    assert_says(write(&column("X", Int64Array::from(vec![(1 << 53) + 1]), &[]), 5), &["9007199254740993"]);
    assert_says(write(&column("X", TimestampNanosecondArray::from(vec![1]), &[]), 5), &["so fine"]);
    assert_says(write(&column("X", Date32Array::from(vec![741_501]), &[]), 5), &["4000-02-29"]);
    assert_says(write(&column("X", BinaryArray::from_vec(vec![b"a"]), &[]), 5), &["--columns"]);
    assert_says(write(&column("two words", one(), &[]), 8), &["not a SAS name"]);
    assert_says(write(&column("X", one(), &[("label", &"L".repeat(41))]), 5), &["label", "40 bytes"]);
    assert_says(
        export(&texts(&["a"]), json!({"format": "xpt", "name": "ninechars"})),
        &["ninechars", "--name"],
    );
    assert_says(export(&texts(&["日"]), json!({"format": "xpt", "encoding": "latin1"})), &["--encoding"]);
    let twins =
        RecordBatch::try_from_iter(["a", "A"].map(|name| (name, Arc::new(one()) as ArrayRef))).unwrap();
    assert_says(write(&twins, 5), &["ignores case"]);
}

#[test]
fn blank_rows_are_not_padding() {
    let mut values = vec![""; 200];
    assert_eq!(again(&texts(&values), 8).batch.num_rows(), 200);
    assert_says(write(&texts(&values), 5), &["all blank", "--xpt-version 8"]);
    values[199] = "x";
    assert_eq!(again(&texts(&values), 5).batch.num_rows(), 200);
}

#[test]
fn several_members() {
    let member = |batch, name| export(&batch, json!({"format": "xpt", "name": name})).unwrap();
    let file = temporary(
        &[&member(numbers(&[1.0, 90_000.0], "TIME8."), "visits"), &member(texts(&["x"]), "notes")[240..]]
            .concat(),
    );
    let tables = import_all(file.path(), json!({})).unwrap();
    let found: Vec<_> = tables.iter().map(|table| format!("{:?} {:?}", table.name, table.rows())).collect();
    assert_eq!(found, [r#"Some("VISITS") ["PT1S", "PT90000S"]"#, r#"Some("NOTES") ["x"]"#]);
    assert_eq!(import(file.path(), json!({"member": "notes"})).unwrap().rows(), ["x"]);
    assert_says(import(file.path(), json!({"member": "other"})), &["VISITS", "NOTES"]);
}

#[test]
fn a_late_value_changes_the_type() {
    let mut values = vec![60.0; 140_000];
    values.push(1.8e9);
    let micro = TimeUnit::Microsecond;
    for (format, data_type) in [
        ("TIME8.", DataType::Duration(micro)),
        ("TOD8.", DataType::Timestamp(micro, None)),
        ("DATE9.", DataType::Float64),
    ] {
        let table = again(&numbers(&values, format), 5);
        assert_eq!((table.batch.column(0).data_type(), table.batch.num_rows()), (&data_type, values.len()));
        assert!(table.notes.contains(format));
    }
    assert_eq!(again(&numbers(&[3.0], "MONTHFMT."), 5).rows(), ["3.0"]);
}

#[test]
fn text_of_no_declared_encoding() {
    let latin =
        read(&export(&texts(&["café"]), json!({"format": "xpt", "encoding": "cp1252"})).unwrap(), json!({}))
            .unwrap();
    assert_eq!(latin.rows(), ["café"]);
    assert!(latin.notes.contains("windows-1252"));
    let mut bytes = write(&texts(&["éx"]), 5).unwrap();
    let row = bytes.len() - 80;
    bytes[row + 2] = 0xC3;
    assert_eq!(read(&bytes, json!({})).unwrap().rows(), ["é"]);
}

#[test]
fn cut_and_foreign_files() {
    for version in [5, 8] {
        let bytes = write(&texts(&["seven b"; 30]), version).unwrap();
        assert_says(read(&bytes[..bytes.len() - 80], json!({})), &["cut short"]);
    }
    let bytes = write(&numbers(&[1.0; 30], ""), 8).unwrap();
    assert_says(read(&bytes[..bytes.len() - 80], json!({})), &["promises 30 rows"]);
    let bytes = write(&numbers(&[1.0; 30], ""), 5).unwrap();
    assert_says(read(&bytes[..bytes.len() - 8], json!({})), &["cut short"]);
    assert_says(read(&b"**COMPRESSED** ".repeat(9), json!({"format": "xpt"})), &["CPORT"]);
}

#[test]
fn mutated_files_never_panic() {
    let mut random = fastrand::Rng::with_seed(5);
    let long = column("a_long_name", Date32Array::from(vec![1, 2]), &[("label", &"L".repeat(50))]);
    for original in [write(&long, 8).unwrap(), write(&texts(&["é", "b"]), 5).unwrap()] {
        let original = [&original, &original[240..]].concat();
        let refused =
            (0..1000).filter(|_| read(&mutate(&mut random, &original), json!({"format": "xpt"})).is_err());
        assert!((1..1000).contains(&refused.count()));
    }
}

#[test]
fn zeros_after_the_last_card_are_no_rows() {
    let blocks = |mut bytes: Vec<u8>, block: usize| {
        bytes.resize((bytes.len() + 1).next_multiple_of(block), 0);
        read(&bytes, json!({})).unwrap()
    };
    for block in [512, 800, 4096] {
        assert_eq!(blocks(write(&numbers(&[1.0, 0.0], ""), 5).unwrap(), block).rows(), ["1.0", "0.0"]);
        assert_eq!(
            blocks(
                write(&texts(&["forty letters, which two make into a card"; 2].map(|text| &text[..40])), 5)
                    .unwrap(),
                block
            )
            .batch
            .num_rows(),
            2
        );
    }
    let full_card = write(&numbers(&[1.0; 10], ""), 5).unwrap();
    assert!(blocks(full_card, 512).notes.contains("padded with zeros"));
    assert_eq!(again(&numbers(&[0.0; 20], ""), 5).batch.num_rows(), 20);
}

#[test]
fn fractions_of_dates_and_informats_come_back() {
    let days = column(
        "X",
        Float64Array::from(vec![-0.25, 23_000.1]),
        &[("format", "DATE9."), ("informat", "YYMMDD10.")],
    );
    let table = again(&days, 5);
    assert_eq!(table.rows(), ["1959-12-31T18:00:00", "2022-12-21T02:24:00"]);
    let raw = read(&write(&table.batch, 5).unwrap(), json!({"raw_dates": true})).unwrap();
    assert_eq!(raw.batch.columns(), days.columns());
    assert_eq!([raw.metadata("X", "format"), raw.metadata("X", "informat")], ["DATE9.", "YYMMDD10."]);
}

#[test]
fn ascii_and_latin_1_hold_nothing_more() {
    let written = |text, encoding| export(&texts(&[text]), json!({"format": "xpt", "encoding": encoding}));
    assert_says(written("é", "ascii"), &["row 0", "--encoding lacks"]);
    assert_says(written("€", "latin-1"), &["row 0", "--encoding lacks"]);
    assert_eq!(read(&written("é", "cp850").unwrap(), json!({"encoding": "pcoem850"})).unwrap().rows(), ["é"]);
}
