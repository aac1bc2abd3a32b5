//! Every mainframe file of the corpus against its answer.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::records_support::{Imported, assert_says, corpus, export, import};

fn with_copybook(copybook: &Path, mut options: Value) -> Value {
    options["copybook"] = copybook.to_str().into();
    options
}

fn read(root: &Path, data: &str, copybook: &str, options: Value) -> Imported {
    import(&root.join(data), with_copybook(&root.join(copybook), options)).unwrap()
}

fn assert_same_bytes(root: &Path, data: &str, copybook: &str, table: &Imported, options: Value) {
    let written = export(&table.batch, with_copybook(&root.join(copybook), options)).unwrap();
    let original = fs::read(root.join(data)).unwrap();
    assert_eq!(
        (written.len(), written.iter().zip(&original).position(|(a, b)| a != b)),
        (original.len(), None),
        "{data}"
    );
}

/// A record's fields as text, with groups flattened. Numbers keep their digits.
type Record = BTreeMap<String, String>;

fn flatten(json: &str) -> Record {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json).unwrap();
    let added = |name: &str| ["File_Id", "Record_", "Seg_Id"].iter().any(|start| name.starts_with(start));
    let entries =
        fields.into_iter().filter(|(name, _)| !added(name)).flat_map(|(name, value)| match value.get() {
            group if group.starts_with('{') => flatten(group),
            text => Record::from([(name, serde_json::from_str(text).unwrap_or(text.into()))]),
        });
    entries.collect()
}

fn json_lines(path: &Path) -> Vec<Record> {
    fs::read_to_string(path).unwrap().lines().map(flatten).collect()
}

fn records(table: &Imported) -> Vec<Record> {
    let columns: Vec<_> = table.names().into_iter().map(|name| (table.column(&name), name)).collect();
    let record = |row: usize| {
        columns
            .iter()
            .map(|(values, name)| (name.clone(), values[row].clone()))
            .filter(|(_, value)| value != "null")
            .collect()
    };
    (0..table.batch.num_rows()).map(record).collect()
}

/// Cobrix's default code page shows low values as blanks, and it trims text at both ends.
fn as_cobrix(mut record: Record) -> Record {
    record.values_mut().for_each(|value| *value = value.replace('\0', " ").trim().to_owned());
    record
}

fn assert_starts_with(table: &Imported, rows: usize, expected: &[Record]) {
    assert_eq!(table.batch.num_rows(), rows);
    assert!(!expected.is_empty());
    records(table)
        .into_iter()
        .zip(expected)
        .for_each(|(found, expected)| assert_eq!(&as_cobrix(found), expected));
}

#[test]
fn transactions() {
    let Some(root) = corpus("mainframe/cobrix_transactions") else { return };
    let (data, copybook) = ("TRAN2.AUG31.DATA.dat", "test3_copybook.cob");
    let table = read(&root, data, copybook, json!({}));
    assert_starts_with(&table, 1000, &json_lines(&root.join("test3.txt")));
    assert_same_bytes(&root, data, copybook, &table, json!({}));
    let padded = records(&read(&root, data, copybook, json!({"keep_padding": true})));
    for (mut found, expected) in padded.into_iter().zip(json_lines(&root.join("test3_trim_none.txt"))) {
        found.values_mut().for_each(|value| *value = value.replace('\0', " "));
        assert_eq!(found, expected);
    }
}

#[test]
fn card_demo() {
    let Some(root) = corpus("mainframe/carddemo") else { return };
    for (name, copybook, answer) in [
        ("DALYTRAN", "CVTRA06Y.cpy", "dailytran.txt"),
        ("TRANCATG", "CVTRA04Y.cpy", "trancatg.txt"),
        ("TRANTYPE", "CVTRA03Y.cpy", "trantype.txt"),
    ] {
        let data = format!("AWS.M2.CARDDEMO.{name}.PS");
        let table = read(&root, &data, copybook, json!({"recfm": "FB"}));
        assert_same_bytes(&root, &data, copybook, &table, json!({}));
        let ascii =
            export(&table.batch, with_copybook(&root.join(copybook), json!({"codepage": "ascii"}))).unwrap();
        assert_eq!(
            String::from_utf8(ascii).unwrap(),
            fs::read_to_string(root.join(answer)).unwrap().replace(['\r', '\n'], "")
        );
        let lines = json!({"recfm": "lines", "codepage": "ascii"});
        let text = read(&root, answer, copybook, lines.clone());
        assert_eq!(text.batch.columns(), table.batch.columns());
        assert_same_bytes(&root, answer, copybook, &text, lines);
        if name == "DALYTRAN" {
            assert_eq!(table.column("DALYTRAN_AMT")[..2], ["504.77", "-919.00"]);
        }
    }
}

#[test]
fn all_types() {
    let Some(root) = corpus("mainframe/cobrix_all_types") else { return };
    let table = read(&root, "types_1_80.fb.dat", "test6_copybook.cob", json!({"floats": "ieee"}));
    let floats_as_bits = |mut record: Record| {
        record
            .entry("FLOAT_01".into())
            .and_modify(|text| *text = text.parse::<f32>().unwrap().to_bits().to_string());
        record
            .entry("DOUBLE_01".into())
            .and_modify(|text| *text = text.parse::<f64>().unwrap().to_bits().to_string());
        record
    };
    let (found, expected) = (records(&table), json_lines(&root.join("types_1_80.jsonl")));
    assert_eq!(found.len(), expected.len());
    for (found, expected) in
        found.into_iter().map(floats_as_bits).zip(expected.into_iter().map(floats_as_bits))
    {
        assert_eq!(found.len(), expected.len());
        found.iter().zip(&expected).for_each(|(found, expected)| assert_eq!(found, expected));
    }
    assert_same_bytes(&root, "types_1_80.fb.dat", "test6_copybook.cob", &table, json!({"floats": "ieee"}));
}

#[test]
fn variable_records() {
    let Some(root) = corpus("mainframe/mdu_vb") else { return };
    let answer = fs::read_to_string(root.join("expected-le10.txt")).unwrap();
    let row = |line: &str| {
        let cells: Vec<&str> = line.trim_end().trim_end_matches('|').split('|').collect();
        let number = |cell: &str| cell.parse::<u32>().unwrap();
        let elements: Vec<_> = cells[3..]
            .chunks(2)
            .map(|pair| format!("{{OUT_REC_NO: {}, OUT_NAME: {}}}", number(pair[0]), pair[1]))
            .collect();
        format!("{}|{}|{}|[{}]", cells[0], number(cells[1]), number(cells[2]), elements.join(", "))
    };
    for data in ["COBVBFM2.EBCDIC-le10.txt", "blocked-le10.derived.dat"] {
        let table = read(&root, data, "COBVBFM2.cpy", json!({"recfm": "VB", "lrecl": 310}));
        assert_eq!(table.rows(), answer.lines().map(row).collect::<Vec<_>>());
        assert_same_bytes(&root, data, "COBVBFM2.cpy", &table, json!({"recfm": "VB", "lrecl": 310}));
    }
}

/// Cobrix shows some control characters as blanks or as other controls. Every printable one must agree.
#[test]
fn code_pages() {
    let Some(root) = corpus("mainframe/cobrix_code_pages") else { return };
    for page in ["037_ext", "273", "500", "1140", "1141", "1148"] {
        let options = json!({"codepage": page.trim_end_matches("_ext"), "keep_padding": true});
        let table = read(&root, "TRAN.APR14.NPT.DATA.dat", "test9_copybook.cob", options);
        assert_eq!(table.batch.num_rows(), 1000);
        for (found, expected) in
            records(&table).iter().zip(json_lines(&root.join(format!("test9_cp{page}.txt"))))
        {
            for (name, expected) in &expected {
                assert_eq!(found[name].chars().count(), expected.chars().count());
                for (ours, theirs) in found[name].chars().zip(expected.chars()) {
                    assert!(
                        ours == theirs || (ours.is_control() && (theirs == ' ' || theirs.is_control())),
                        "{page}: {ours:?}, not {theirs:?}"
                    );
                }
            }
        }
        assert_same_bytes(
            &root,
            "TRAN.APR14.NPT.DATA.dat",
            "test9_copybook.cob",
            &table,
            json!({"codepage": page.trim_end_matches("_ext")}),
        );
    }
}

#[test]
fn display_numbers() {
    let Some(root) = corpus("mainframe/cobrix_display") else { return };
    let strict =
        import(&root.join("data.dat"), with_copybook(&root.join("test19_display_num.cob"), json!({})));
    assert_says(strict, &["record 7", "WS-DATE-NUM"]);
    let mut expected = json_lines(&root.join("test19.txt"));
    // This field is blank. Cobrix makes it zero, though it makes the blank whole numbers beside it null.
    assert_eq!(expected[5].remove("WS_AMOUNT_FRACTION").unwrap(), "0.00");
    let table = read(&root, "data.dat", "test19_display_num.cob", json!({"bad_values": "null"}));
    assert_starts_with(&table, 7, &expected);

    // The file is not well formed: the last record has letters for digits, and the field of PIC 9(8).9(2) holds
    // text from its left end. Those bytes alone come back otherwise.
    let written =
        export(&table.batch, with_copybook(&root.join("test19_display_num.cob"), json!({}))).unwrap();
    let mut original = fs::read(root.join("data.dat")).unwrap();
    for (record, row) in original.chunks_mut(80).zip(records(&table)) {
        let edited = format!("{:0>11}", row["WS_AMOUNT_FRACTION2"]);
        record[62..73].copy_from_slice(&super::bytes(&format!("'{edited}'")));
    }
    [0..8, 29..39, 40..50].into_iter().for_each(|letters| original[6 * 80..][letters].fill(0x40));
    assert_eq!(written, original);
}

#[test]
fn fillers() {
    let Some(root) = corpus("mainframe/cobrix_fillers") else { return };
    let (data, copybook) = ("TEST.FILLERS.DEC07.DATA.dat", "test7_fillers.cob");
    let table = read(&root, data, copybook, json!({"drop_filler": true}));
    assert_eq!(table.batch.num_rows(), 1000);
    // This answer leaves out empty text.
    let without_empty =
        |record| as_cobrix(record).into_iter().filter(|(_, value)| !value.is_empty()).collect();
    let mut found: Vec<Record> = records(&table).into_iter().map(without_empty).collect();
    found.sort_by_key(|record| record["AMOUNT"].replace('.', "").parse::<i64>().unwrap());
    let answer = fs::read_to_string(root.join("test7a.txt")).unwrap();
    let answer: Vec<&RawValue> = serde_json::from_str(&answer).unwrap();
    for (found, expected) in found.iter_mut().zip(answer) {
        let mut expected = flatten(expected.get());
        let [ours, theirs] =
            [&mut *found, &mut expected].map(|record| record.remove("AMOUNT").unwrap().parse::<f64>());
        assert_eq!((ours, &*found), (theirs, &expected));
    }
    assert_same_bytes(
        &root,
        data,
        copybook,
        &read(&root, data, copybook, json!({"keep_padding": true})),
        json!({}),
    );
}

#[test]
fn nested_occurs() {
    let Some(root) = corpus("mainframe/cobrix_nested_occurs") else { return };
    let table =
        read(&root, "data.dat", "test21_copybook.cob", json!({"recfm": "stream", "codepage": "ascii"}));
    let bare = |mut record: Record| {
        record.values_mut().for_each(|value| *value = value.replace(['"', ' '], ""));
        record
    };
    assert_same_bytes(
        &root,
        "data.dat",
        "test21_copybook.cob",
        &table,
        json!({"recfm": "stream", "codepage": "ascii"}),
    );
    let expected: Vec<Record> = json_lines(&root.join("test21.txt")).into_iter().map(bare).collect();
    assert_eq!(records(&table).into_iter().map(bare).collect::<Vec<_>>(), expected);
}

#[test]
fn segments_of_fixed_records() {
    let Some(root) = corpus("mainframe/mdu_client") else { return };
    let options = json!({"segment_field": "CLIENT-TYPE", "segment": ["0=CLIENT-HEADER", "1=CLIENT-MAIN", "2=CLIENT-ADDRESS"]});
    let table = read(&root, "CLIENT.EBCDIC.txt", "COBKS05.cpy", options.clone());
    let plain = |line: &str| {
        let cells = line.split('|').filter(|cell| !matches!(*cell, "" | "null"));
        cells
            .map(|cell| cell.parse::<f64>().map_or(cell.to_owned(), |number| number.to_string()))
            .collect::<Vec<_>>()
    };
    let answer = fs::read_to_string(root.join("CLIENT.ASCII.txt")).unwrap();
    assert_eq!(
        table.rows().iter().map(|row| plain(row)).collect::<Vec<_>>(),
        answer.lines().map(plain).collect::<Vec<_>>()
    );
    assert_same_bytes(&root, "CLIENT.EBCDIC.txt", "COBKS05.cpy", &table, options);
}

/// The answer shows both redefinitions of every record. Only the one that applies means anything.
#[test]
fn segments_of_variable_records() {
    let Some(root) = corpus("mainframe/cobrix_segments_v") else { return };
    let options = json!({"recfm": "V", "segment_field": "SEGMENT-ID", "segment": {"C": "STATIC-DETAILS", "P": "CONTACTS"}});
    let table = read(&root, "COMP.DETAILS.FEB02.DATA.RDW.BE.dat", "test5_copybook.cob", options.clone());
    assert_same_bytes(&root, "COMP.DETAILS.FEB02.DATA.RDW.BE.dat", "test5_copybook.cob", &table, options);
    assert_eq!(table.batch.num_rows(), 1000);
    for (found, expected) in
        records(&table).into_iter().map(as_cobrix).zip(json_lines(&root.join("test5b.txt")))
    {
        let own: &[&str] = match (expected["SEGMENT_ID"].as_str(), expected["TAXPAYER_TYPE"].as_str()) {
            ("P", _) => &["PHONE_NUMBER", "CONTACT_PERSON"],
            (_, "A") => &["COMPANY_NAME", "ADDRESS", "TAXPAYER_TYPE", "TAXPAYER_STR"],
            _ => &["COMPANY_NAME", "ADDRESS", "TAXPAYER_TYPE", "TAXPAYER_NUM"],
        };
        own.iter()
            .chain(&["SEGMENT_ID", "COMPANY_ID"])
            .for_each(|&name| assert_eq!(found[name], expected[name]));
        assert_ne!(found.contains_key("PHONE_NUMBER"), found.contains_key("ADDRESS"));
    }
}
