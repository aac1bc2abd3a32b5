use std::sync::Arc;

use arrow_array::{Int32Array, RecordBatch};
use serde_json::json;

use super::{bytes, check, read, read_raw, write};
use crate::records_support::{assert_says, mutate};

const ORDER: &str = "01 ORDER. 05 N PIC 9. 05 LINE OCCURS 0 TO 3 TIMES DEPENDING ON N OF ORDER INDEXED BY I.
    10 SKU PIC X. 10 QTY PIC S9 COMP-3 OCCURS 2. 05 TOTAL PIC 99.";
const PARTY: &str = "01 PARTY. 05 KIND PIC X. 05 PERSON. 10 AGE PIC 999. 10 FILLER PIC X.
    05 FIRM REDEFINES PERSON. 10 TITLE PIC X(4). 05 END-MARK PIC X.";

fn with_column(batch: &RecordBatch, index: usize, values: Vec<i32>) -> RecordBatch {
    let mut columns = batch.columns().to_vec();
    columns[index] = Arc::new(Int32Array::from(values));
    RecordBatch::try_new(batch.schema(), columns).unwrap()
}

#[test]
fn names_are_qualified_only_where_they_repeat() {
    let copybook = "01 R. 05 HOME. 10 ZIP-CODE PIC X. 10 CITY PIC X. 05 WORK. 10 ZIP-CODE PIC X.
        05 :TAG:-ID PIC X. 05 SPARE PIC X. 05 SPARE PIC X. 05 PIC X.";
    let table = check(copybook, "'abcdef '", json!({}), &["a|b|c|d|e|f"]);
    assert_eq!(table.names(), ["HOME_ZIP_CODE", "CITY", "WORK_ZIP_CODE", "TAG_ID", "SPARE", "SPARE_2"]);
    assert_eq!([table.metadata("CITY", "length"), table.metadata("CITY", "picture")], ["1", "X"]);
}

#[test]
fn fields_after_a_depending_on() {
    let rows = ["0|[]|10", "2|[{SKU: a, QTY: [1, 2]}, {SKU: b, QTY: [3, -4]}]|20"];
    let table = check(ORDER, "'010' 000000000000000000  '2a' 1C2C 'b' 3C4D '20' 000000", json!({}), &rows);
    check(ORDER, "'0         10'  '2a' 1C2C 'b' 3C4D '   20'", json!({"fixed_occurs": true}), &rows);
    let packed = "'010'  '2a' 1C2C 'b' 3C4D '20'";
    assert_eq!(read(ORDER, packed, json!({"recfm": "stream"})).unwrap().rows(), rows);
    assert_says(
        read(ORDER, &format!("{packed} '1a'"), json!({"recfm": "stream"})),
        &["record 3", "cut short"],
    );
    assert_says(
        read(ORDER, "'4           '", json!({})),
        &["record 1", "field N", "between 0 and 3", "X'F4'"],
    );
    assert_says(read(ORDER, "00080000 '3a' 1C2C", json!({"recfm": "V"})), &["is 3, but the record ends"]);
    assert_says(
        write(ORDER, &with_column(&table.batch, 0, vec![0, 1]), json!({})),
        &["row 1", "LINE has 2 elements", "N says 1"],
    );
}

#[test]
fn a_segment_field_picks_the_redefinition() {
    let options = |rules| json!({"segment_field": "kind", "segment": rules});
    let data = "'P042 .' 'FAcme.'";
    check(PARTY, data, options(json!({"P": "PERSON", "*": "FIRM"})), &["P|42|null|.", "F|null|Acme|."]);
    let firms = read(PARTY, data, options(json!(["P=", "F=FIRM"]))).unwrap();
    assert_eq!(
        (firms.rows(), firms.notes.as_str()),
        (vec!["F|Acme|.".to_owned()], "Records left out by --segment: 1.")
    );
    assert_says(read(PARTY, data, options(json!("P=PERSON"))), &["record 2", "\"F\"", "--segment 'F=GROUP'"]);
    assert_says(read(PARTY, data, options(json!("P=PEOPLE"))), &["nothing named PEOPLE"]);
    assert_says(read(PARTY, data, json!({})), &["record 2", "AGE", "--segment-field"]);

    let records = "01 HEAD. 05 T PIC 9 COMP-3. 05 DAY PIC 99. 01 DETAIL. 05 FILLER PIC X. 05 TEXT PIC XXX.";
    check(
        records,
        "1F '31 '  2F 'abc'",
        json!({"segment_field": "T", "segment": ["01=HEAD", "2=DETAIL"]}),
        &["1|31|null", "2|null|abc"],
    );
}

#[test]
fn unchosen_redefinitions_are_all_read() {
    let copybook =
        "01 R. 05 RAW PIC X(3). 05 N REDEFINES RAW PIC S999. 05 B REDEFINES RAW. 10 PIC X. 10 W PIC 99 COMP.";
    let table =
        check(copybook, "'12L' 'a' 0040 '123'", json!({}), &["12L|-123|62163", "a|null|64", "123|123|62195"]);
    assert!(table.notes.contains("N (1)"));
    let edited = with_column(&table.batch.slice(0, 1), 1, vec![5]);
    assert_says(write(copybook, &edited, json!({})), &["field N", "--columns"]);
    assert_says(
        write(copybook, &RecordBatch::try_from_iter([("X", edited.column(1).clone())]).unwrap(), json!({})),
        &["needs a column RAW"],
    );
    assert_eq!(write(copybook, &edited.project(&[1]).unwrap(), json!({})).unwrap(), bytes("'005'"));
}

#[test]
fn sync_adds_slack_bytes() {
    let copybook = "01 R. 05 A PIC X. 05 B PIC S9(4) COMP SYNC. 05 C PIC X. 05 D PIC S9(18) COMP SYNC.
        05 T OCCURS 2. 10 E PIC X. 10 F PIC S9(9) COMP SYNCHRONIZED. 10 G PIC X. 05 H COMP-2 SYNC.";
    let data = "'a' 00 0001 'c' 000000 0000000000000002 'e' 000000 00000003 'g' 000000 'e' 000000 00000004 'g' 000000 4110000000000000";
    check(copybook, data, json!({}), &["a|1|c|2|[{E: e, F: 3, G: g}, {E: e, F: 4, G: g}]|1.0"]);
}

#[test]
fn slack_bytes_come_once_before_a_group_that_starts_with_an_aligned_field() {
    let copybook = "01 R. 05 A PIC X. 05 G. 10 T OCCURS 2. 15 N PIC S9(9) COMP SYNC. 15 M PIC X.";
    check(
        copybook,
        "'a' 000000 00000001 'b' 000000 00000002 'c' 000000",
        json!({}),
        &["a|[{N: 1, M: b}, {N: 2, M: c}]"],
    );
}

#[test]
fn groups_pass_on_usage_and_sign() {
    let copybook = "01 R. 05 P COMP-3. 10 A PIC S9. 05 S SIGN LEADING SEPARATE. 10 B PIC S9. 10 C PIC 9.";
    check(copybook, "1D '-23'", json!({}), &["-1|-2|3"]);
}

#[test]
fn filler_that_holds_data_is_kept() {
    let (copybook, data) = ("01 R. 05 A PIC X. 05 FILLER PIC 99.", "'a00 x' 'b0y  '");
    check(copybook, data, json!({"lrecl": 5}), &["a|00| x", "b|0y|  "]);
    assert_eq!(
        check(copybook, "'a00 x' 'b00  '", json!({"lrecl": 5}), &["a| x", "b|  "]).names(),
        ["A", "FILLER_2"]
    );
    assert_eq!(read(copybook, data, json!({"lrecl": 5, "drop_filler": true})).unwrap().rows(), ["a", "b"]);
    let late = [bytes("'a00'").repeat(80_000), bytes("'b12'")].concat();
    assert_eq!(
        read_raw(copybook.as_bytes(), &late, json!({})).unwrap().column("FILLER_1")[79_999..],
        ["00", "12"]
    );
    let kept = read(copybook, data, json!({"lrecl": 5, "keep_filler": true})).unwrap();
    assert_eq!(write(copybook, &kept.batch, json!({"lrecl": 5})).unwrap(), bytes(data));
    assert_eq!(check(copybook, "'a00' 'b00'", json!({}), &["a", "b"]).notes, "");
}

#[test]
fn mutated_copybooks_and_records_never_panic() {
    let mut random = fastrand::Rng::with_seed(3);
    let edited =
        "05 A PIC $$,$$9.99CR. 05 B PIC S9(3).9 SYNC. 05 C PIC SVP(3)9(12) COMP. 05 D PIC N. 88 E VALUE 'a'.";
    let cases = [
        (ORDER, "001B0000 00070000 '010' 00100000 '3a' 1C2C 'b' 3C4D 'c' 1C1C '20'", json!({"recfm": "VBS"})),
        (ORDER, "'2a' 1C2C 'b' 3C4D '20' '010'", json!({"recfm": "stream"})),
        (PARTY, "'P042 .' 'FAcme.'", json!({"segment_field": "KIND", "segment": ["P=PERSON", "*=FIRM"]})),
        (
            edited,
            "'$1,234.50CR' '123.D' 0000000000000001 0041",
            json!({"lrecl": 60, "recfm": "lines", "bad_values": "null"}),
        ),
    ];
    for (copybook, data, options) in cases {
        let mut accepted = 0;
        for _ in 0..700 {
            let (mut copybook, mut data) = (copybook.as_bytes().to_vec(), bytes(data));
            let victim = if random.bool() { &mut copybook } else { &mut data };
            *victim = mutate(&mut random, victim);
            if let Ok(table) = read_raw(&copybook, &data, options.clone()) {
                accepted += 1;
                let _ = write(&String::from_utf8_lossy(&copybook), &table.batch, json!({}));
            }
        }
        assert!((1..700).contains(&accepted));
    }
}
