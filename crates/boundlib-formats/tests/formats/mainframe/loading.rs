//! Rejects, trailers, segments and the forms that columns can be given.

use std::path::Path;

use boundlib_formats::{Format, table_name};
use serde_json::{Value, json};

use super::{bytes, read, write};
use crate::records_support::{assert_says, import_all, temporary};

const PAY: &str = "01 PAY. 05 ID PIC XX. 05 NET PIC S9(3)V9 COMP-3.
    01 TRAILER. 05 FILLER PIC X. 05 T-COUNT PIC 9. 05 T-NET PIC S9(3)V9 COMP-3.";
const PAY_ALONE: &str = "01 PAY. 05 ID PIC XX. 05 NET PIC S9(3)V9 COMP-3.";
const PARTY: &str =
    "01 PARTY. 05 KIND PIC 9. 05 PERSON. 10 AGE PIC 99. 05 FIRM REDEFINES PERSON. 10 TITLE PIC XX.";

#[test]
fn bad_records_are_set_aside_with_their_place_and_cause() {
    let copybook =
        "05 N PIC 9. 05 T OCCURS 0 TO 2 DEPENDING ON N. 10 M PIC 9. 10 V PIC 9 OCCURS 0 TO 1 DEPENDING ON M.";
    let data = "'117  ' '2115 ' '11.  ' '2018 ' '21213'";
    let table = read(copybook, data, json!({"reject": "r.csv"})).unwrap();
    assert_eq!(
        table.rows(),
        ["1|[{M: 1, V: [7]}]", "2|[{M: 0, V: []}, {M: 1, V: [8]}]", "2|[{M: 1, V: [2]}, {M: 1, V: [3]}]"]
    );
    let found: Vec<_> = table.rejects.iter().map(|bad| (bad.record, bad.offset, bad.data.as_str())).collect();
    assert_eq!(found, [(2, Some(5), "F2F1F1F540"), (3, Some(10), "F1F14B4040")]);
    assert!(table.rejects[0].cause.contains("field M") && table.rejects[1].cause.contains("field V"));
    assert_says(
        read(copybook, data, json!({"reject": "r.csv", "reject_limit": 1})),
        &["limit of 1", "number 2", "--reject-limit"],
    );
}

#[test]
fn a_trailer_must_agree_with_the_records() {
    let options = || json!({"trailer_count": "T-COUNT", "trailer_total": {"T-NET": "NET"}});
    let table = read(PAY, "'aa' 00015C 'bb' 00005D 'T2' 00010C", options()).unwrap();
    assert_eq!((table.rows(), table.notes), (vec!["aa|1.5".to_owned(), "bb|-0.5".into()], String::new()));
    assert_says(read(PAY, "'aa' 00015C 'T2' 00010C", options()), &["T-COUNT counts 2", "has 1"]);
    assert_says(read(PAY, "'aa' 00015C 'T1' 00010C", options()), &["T-NET is 1.0", "NET adds up to 1.5"]);
    assert_says(read(PAY, "'aa' 00015C 'bb' 00005D", options()), &["is no trailer", "cut short"]);
    read(PAY, "'aa' 00015C 'T2' 00000C", json!({"trailer_count": "T-COUNT - 1"})).unwrap();
    read(PAY, "'aa' 09990C 'bb' 00020C 'T2' 00010C", options()).unwrap();

    let mut tolerant = options();
    tolerant["reject"] = "r.csv".into();
    let table = read(PAY, "'aa' 00015C 'bb' 0000AD 'T2' 00010C", tolerant).unwrap();
    assert!(table.rejects.len() == 1 && table.notes.contains("Not checked"));
}

#[test]
fn a_file_of_many_batches_keeps_its_order_its_places_and_its_trailer() {
    let copybook = "01 PAY. 05 ID PIC 9(4) COMP. 05 FILLER PIC X(2000). 05 NET PIC S999 COMP-3.
        01 TRAILER. 05 T-COUNT PIC 9(4) COMP.";
    let record = |id: u16, net: [u8; 2]| [&id.to_be_bytes()[..], &[0x40; 2000], &net].concat();
    // A batch has 261 of these records.
    for count in [522, 1000] {
        let bad = [0, 260, 261, 500, count - 1];
        let records = (0..count).map(|id| record(id, [if bad.contains(&id) { 0xAA } else { 0x12 }, 0x3D]));
        let header = [vec![0; 7], record(9999, [0; 2]), record(9999, [0; 2])];
        let data: Vec<u8> =
            header.into_iter().chain(records).chain([record(count, [0; 2])]).flatten().collect();
        let options =
            json!({"header_bytes": 7, "header_records": 2, "trailer_count": "T-COUNT", "reject": "r.csv"});
        let table = super::read_raw(copybook.as_bytes(), &data, options).unwrap();
        let rows = (0..count).filter(|id| !bad.contains(id)).map(|id| format!("{id}|-123"));
        assert_eq!(table.rows(), rows.collect::<Vec<_>>());
        let places: Vec<_> = table.rejects.iter().map(|bad| (bad.record, bad.offset)).collect();
        assert_eq!(places, bad.map(u64::from).map(|id| (id + 3, Some(7 + (id + 2) * 2004))));
    }
}

#[test]
fn a_file_that_lacks_its_trailer_is_refused() {
    let one = || json!({"trailer_records": 1});
    assert_says(read(PAY_ALONE, "", one()), &["empty or cut short"]);
    assert_says(
        read(PAY_ALONE, "'aa' 00015C 'bb' 00005D", one()),
        &["record 2", "reads as a record of data"],
    );
    assert_eq!(read(PAY_ALONE, "'aa' 00015C 'END  '", one()).unwrap().rows(), ["aa|1.5"]);
    assert_eq!(
        read(PAY_ALONE, "'aa' 00015C 'ZZ' 00015C", json!({"trailer_prefix": "ZZ"})).unwrap().rows(),
        ["aa|1.5"]
    );
    assert_says(read(PAY_ALONE, "'aa' 00015C", json!({"trailer_prefix": "ZZ"})), &["starts with \"aa"]);
    assert!(read("05 A PIC X.", "'ab'", one()).unwrap().notes.contains("\"b\", was passed over"));
}

fn segments(rules: Value) -> Value {
    json!({"segment_field": "KIND", "segment": rules})
}

#[test]
fn segments_are_split_into_tables() {
    let (copybook, mut options) =
        (temporary(PARTY.as_bytes()), segments(json!(["1=PERSON", "2=FIRM", "3=PERSON", "0="])));
    (options["copybook"], options["split_segments"]) = (copybook.path().to_str().into(), true.into());
    let tables = import_all(temporary(&bytes("'0  ' '142' '2ab' '307'")).path(), options).unwrap();
    let found: Vec<_> = tables.iter().map(|table| table.spelled()).collect();
    assert_eq!(
        found,
        [
            r#"PERSON ["RECORD_NUMBER", "KIND", "AGE"] ["2|1|42", "4|3|7"]"#,
            r#"FIRM ["RECORD_NUMBER", "KIND", "TITLE"] ["3|2|ab"]"#
        ]
    );
}

#[test]
fn a_mistyped_segment_is_refused() {
    assert_says(
        read(PARTY, "'142'", segments(json!(["7=PERSON", "*="]))),
        &["all 1 records", "value 7", "first has 1"],
    );
    assert_says(read(PARTY, "'142'", segments(json!(["one=PERSON", "*="]))), &["no value of KIND"]);
    assert!(
        read(PARTY, "'142' '2ab'", segments(json!(["1=PERSON", "7=FIRM", "*="])))
            .unwrap()
            .notes
            .contains("value 7")
    );
}

#[test]
fn a_segment_may_be_high_values() {
    let data = "'142' FF 'ab'";
    assert_says(read(PARTY, data, segments(json!(["1=PERSON"]))), &["--segment 'HIGH-VALUES=GROUP'"]);
    for value in ["HIGH-VALUES", "x'ff'"] {
        super::check(
            PARTY,
            data,
            segments(json!({"1": "PERSON", value: "FIRM"})),
            &["1|42|null", "null|null|ab"],
        );
    }
}

#[test]
fn fields_take_other_types_and_go_back() {
    let copybook = "05 DAY PIC 9(9) COMP-3. 05 ZIP PIC 9(5). 05 AT PIC X(8). 05 N PIC XX.";
    let types = json!({"DAY": "date:%Y%m%d", "ZIP": "string", "AT": "date:%d.%m.%y", "N": "int8"});
    let data = "020240131F '0012301.02.2442'  000000000F '90210          '";
    let table = read(copybook, data, json!({"types": types})).unwrap();
    assert_eq!(table.rows(), ["2024-01-31|00123|2024-02-01|42", "null|90210|null|null"]);
    assert_eq!(write(copybook, &table.batch, json!({})).unwrap(), bytes(data));
    let bad = data.replace("0131F", "0231F");
    assert_says(read(copybook, &bad, json!({"types": types})), &["record 1", "column DAY", "20240231"]);
    assert_eq!(read(copybook, &bad, json!({"types": types, "reject": "r.csv"})).unwrap().rejects.len(), 1);
}

#[test]
fn occurs_flattens_to_numbered_columns_and_goes_back() {
    let copybook = "05 N PIC 9. 05 T OCCURS 0 TO 2 DEPENDING ON N. 10 SKU PIC X. 10 Q PIC 9 OCCURS 2.";
    let data = "'1a12   ' '2b34c56'";
    let table = read(copybook, data, json!({"flatten_occurs": true})).unwrap();
    assert_eq!(table.names(), ["N", "SKU_1", "Q_1_1", "Q_1_2", "SKU_2", "Q_2_1", "Q_2_2"]);
    assert_eq!(table.rows(), ["1|a|1|2|null|null|null", "2|b|3|4|c|5|6"]);
    assert_eq!(write(copybook, &table.batch, json!({})).unwrap(), bytes(data));
    let mut columns = table.batch.columns().to_vec();
    columns[0] = std::sync::Arc::new(arrow_array::Int32Array::from(vec![1, 1]));
    let edited = arrow_array::RecordBatch::try_new(table.batch.schema(), columns).unwrap();
    assert_says(write(copybook, &edited, json!({})), &["row 1", "element 2", "N says 1"]);
}

#[test]
fn a_data_sets_name_keeps_its_qualifiers() {
    let names = ["PROD.POLICY.MASTER", "a/PROD.DAILY.gz", "ACCOUNTS.DAT", "A.B.txt"]
        .map(|name| table_name(Path::new(name), Some(Format::Mainframe)).unwrap());
    assert_eq!(names, ["PROD.POLICY.MASTER", "PROD.DAILY", "ACCOUNTS", "A.B"]);
}
