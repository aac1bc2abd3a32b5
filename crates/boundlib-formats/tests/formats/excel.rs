use std::sync::Arc;

use arrow_array::*;
use rust_xlsxwriter::{Format, Workbook};
use serde_json::json;

use crate::files::{read, refusal, written};
use crate::records_support::{assert_says, import_all, mutate, temporary};

fn every_type() -> RecordBatch {
    let columns: [(&str, ArrayRef); 8] = [
        ("zip", Arc::new(StringArray::from(vec![Some("00123"), None, Some("=1+1")]))),
        ("n", Arc::new(Int64Array::from(vec![Some(-999_999_999_999_999), None, Some(7)]))),
        ("x", Arc::new(Float64Array::from(vec![Some(0.1 + 0.2), None, Some(1e300)]))),
        ("flag", Arc::new(BooleanArray::from(vec![Some(true), None, Some(false)]))),
        ("day", Arc::new(Date32Array::from(vec![Some(-25_508), None, Some(2_932_896)]))),
        (
            "at",
            Arc::new(TimestampMicrosecondArray::from(vec![
                Some(1_700_000_000_123_000),
                None,
                Some(-1_000_000),
            ])),
        ),
        ("clock", Arc::new(Time64MicrosecondArray::from(vec![Some(0), None, Some(86_399_000_000)]))),
        (
            "span",
            Arc::new(DurationMicrosecondArray::from(vec![Some(129_600_000_000), None, Some(1_000_000)])),
        ),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

#[test]
fn a_table_comes_back_with_its_types() {
    let table = read("t.xlsx", written("t.xlsx", &[every_type()], json!({})).unwrap(), json!({})).unwrap();
    assert_eq!((table.batch, table.notes), (every_type(), vec![]));
}

#[test]
fn what_excel_would_change_is_written_as_text() {
    let columns: [(&str, ArrayRef); 3] = [
        ("id", Arc::new(Int64Array::from(vec![1_234_567_890_123_456]))),
        ("day", Arc::new(Date32Array::from(vec![-40_000]))),
        ("x", Arc::new(Float64Array::from(vec![f64::INFINITY]))),
    ];
    let file = written("t.xlsx", &[RecordBatch::try_from_iter(columns).unwrap()], json!({})).unwrap();
    let table = read("t.xlsx", file, json!({})).unwrap();
    assert_eq!(
        [0, 1, 2].map(|column| table.type_of(column) + " " + &table.column(column)[0]),
        ["Utf8 1234567890123456", "Utf8 1860-06-26", "Utf8 inf"]
    );
}

#[test]
fn a_table_past_excels_limits_is_refused() {
    let one = |array: ArrayRef| {
        written("t.xlsx", &[RecordBatch::try_from_iter([("a", array)]).unwrap()], json!({}))
    };
    assert_says(one(Arc::new(StringArray::from(vec!["x".repeat(32_768)]))), &["row 0", "32,767"]);
    let wide = (0..16_385).map(|column| (format!("c{column}"), Arc::new(NullArray::new(0)) as ArrayRef));
    assert_says(
        written("t.xlsx", &[RecordBatch::try_from_iter(wide).unwrap()], json!({})),
        &["columns than the 16384"],
    );
}

#[test]
fn sheets_as_people_make_them() {
    let mut book = Workbook::new();
    let sheet = book.add_worksheet().set_name("Sales").unwrap();
    sheet.write(0, 0, "Sales, 2024").unwrap().write_row(2, 1, ["zip", "amount", "amount"]).unwrap();
    sheet
        .write_with_format(3, 1, 123, &Format::new().set_num_format("00000"))
        .unwrap()
        .write_row(3, 2, [1.5, 2.0])
        .unwrap();
    sheet.write(5, 1, "90210").unwrap().write(5, 2, 2).unwrap().write(5, 3, "n/a").unwrap();
    book.add_worksheet();
    book.add_worksheet().set_name("Plain").unwrap().write_row_matrix(0, 0, [[1, 2], [3, 4]]).unwrap();
    let bytes = book.save_to_buffer().unwrap();
    let tables = import_all(temporary(&bytes).path(), json!({"format": "xlsx"})).unwrap();
    let found: Vec<_> = tables.iter().map(|table| table.spelled()).collect();
    assert_eq!(
        found,
        [
            r#"Sales ["zip", "amount", "amount_3"] ["00123|1.5|2", "90210|2.0|n/a"]"#,
            r#"Plain ["column_1", "column_2"] ["1|2", "3|4"]"#
        ]
    );
    assert!(tables[0].notes.contains("header is row 3") && tables[0].notes.contains("\"n/a\" in row 6"));
    let typed = json!({"sheet": "sales", "types": {"amount_3": "int8"}, "null_values": ["n/a"]});
    assert_eq!(read("t.xlsx", &bytes, typed).unwrap().column(2), ["2", "∅"]);
    assert!(refusal("t.xlsx", &bytes, json!({"sheet": "Costs"})).contains("\"Plain\""));
    assert_eq!(read("t.xls", "a\tb\n1\t2\n", json!({})).unwrap().names(), ["a", "b"]);
}

#[test]
fn mutated_workbooks_never_panic() {
    let (mut random, original) =
        (fastrand::Rng::with_seed(6), written("t.xlsx", &[every_type()], json!({})).unwrap());
    let refused =
        (0..60).filter(|_| read("t.xlsx", mutate(&mut random, &original), json!({})).is_err()).count();
    assert!(refused > 0);
}
