use serde_json::{Value, json};

use crate::files::{read, refusal, written};
use crate::records_support::mutate;

fn example() -> Value {
    json!({
        "datasetJSONCreationDateTime": "2024-11-11T15:09:15", "datasetJSONVersion": "1.1.0", "studyOID": "S1",
        "itemGroupOID": "IG.ADSL", "records": 2, "name": "T", "label": "Subjects",
        "columns": [
            {"itemOID": "IT.1", "name": "ID", "label": "Subject", "dataType": "string", "length": 8, "keySequence": 1},
            {"itemOID": "IT.2", "name": "AGE", "label": "Age", "dataType": "integer"},
            {"itemOID": "IT.3", "name": "BMI", "label": "", "dataType": "decimal", "targetDataType": "decimal"},
            {"itemOID": "IT.4", "name": "KG", "label": "", "dataType": "float", "displayFormat": "5.1"},
            {"itemOID": "IT.5", "name": "DTC", "label": "", "dataType": "date"},
            {"itemOID": "IT.6", "name": "DT", "label": "", "dataType": "date", "targetDataType": "integer"},
            {"itemOID": "IT.7", "name": "DTM", "label": "", "dataType": "datetime", "targetDataType": "integer"},
            {"itemOID": "IT.8", "name": "OK", "label": "", "dataType": "boolean"},
        ],
        "rows": [
            ["NA", 61, "30.898", 54.4, "2013-01", "2013-01-14", "2013-01-14T08:30:00", true],
            ["\"]é", null, "-1.500", null, "", null, null, null],
        ],
    })
}

#[test]
fn a_file_comes_in_with_its_labels_and_goes_back() {
    let table = read("t.json", serde_json::to_string_pretty(&example()).unwrap(), json!({})).unwrap();
    let types: Vec<_> = (0..8).map(|column| table.type_of(column)).collect();
    assert_eq!(
        types,
        ["Utf8", "Int64", "Decimal128(38, 3)", "Float64", "Utf8", "Date32", "Timestamp(µs)", "Boolean"]
    );
    let schema = table.batch.schema();
    assert_eq!(
        [
            &schema.metadata()["label"],
            &schema.field(1).metadata()["label"],
            &schema.field(3).metadata()["format"]
        ],
        ["Subjects", "Age", "5.1"]
    );

    let write =
        |name| written(name, std::slice::from_ref(&table.batch), json!({"format": "dataset-json"})).unwrap();
    let back: Value = serde_json::from_slice(&write("t.json")).unwrap();
    for key in ["studyOID", "itemGroupOID", "records", "name", "label", "columns", "rows"] {
        assert_eq!(back[key], example()[key]);
    }
    assert_eq!(String::from_utf8(write("t.ndjson")).unwrap().lines().count(), 3);
    for name in ["t.ndjson", "t.dsjc"] {
        assert_eq!(read(name, write(name), json!({})).unwrap().batch, table.batch);
    }
}

#[test]
fn attributes_may_come_in_any_order() {
    let reversed: serde_json::Map<_, _> = example().as_object().unwrap().clone().into_iter().rev().collect();
    let [usual, other] =
        [example(), reversed.into()].map(|file| read("t.json", file.to_string(), json!({})).unwrap().batch);
    assert_eq!(usual, other);
}

#[test]
fn broken_files_are_refused() {
    let text = example().to_string();
    for (broken, cause) in [
        (text.replace("\"records\":2", "\"records\":3"), "promises 3 rows"),
        (text.replace(",61,", ",6.5,"), "row 1, column \"AGE\""),
        (text.replace(",61,", ","), "7 values for 8 columns"),
        (text[..text.len() - 10].to_owned(), "cut short"),
    ] {
        assert!(refusal("t.json", broken, json!({})).contains(cause), "{cause}");
    }
    let mut random = fastrand::Rng::with_seed(2);
    let refused =
        (0..500).filter(|_| read("t.json", mutate(&mut random, text.as_bytes()), json!({})).is_err());
    assert!((1..500).contains(&refused.count()));
}
