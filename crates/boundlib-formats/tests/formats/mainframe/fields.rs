use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use serde_json::json;

use super::{bytes, check, read, read_raw, write};
use crate::records_support::assert_says;

#[test]
fn every_kind_both_ways() {
    let cases = [
        ("PIC 9(3)", "'007'", "7", "Int32"),
        ("PIC S9(3)V99", "'1234N'", "-123.45", "Decimal128(5, 2)"),
        ("PIC S99", "'12'", "12", "Int32"),
        ("PIC S9(10)", "'123456789{'", "1234567890", "Int64"),
        ("PIC S99 SIGN LEADING", "'J2'", "-12", "Int32"),
        ("PIC S99 SIGN LEADING SEPARATE", "'-12'", "-12", "Int32"),
        ("PIC S9V9 SIGN IS TRAILING SEPARATE CHARACTER", "'12+'", "1.2", "Decimal128(2, 1)"),
        ("PIC 999", "'   '", "null", "Int32"),
        ("PIC 999 BLANK WHEN ZERO", "'   '", "0", "Int32"),
        ("PIC S9(4) COMP-3", "01234D", "-1234", "Int32"),
        ("PIC S9(3) PACKED-DECIMAL", "123F", "123", "Int32"),
        ("PIC 9(3) COMP-3", "4040", "null", "Int32"),
        (
            "PIC S9(29)V99 COMP-3",
            "9999999999999999999999999999999D",
            "-99999999999999999999999999999.99",
            "Decimal128(31, 2)",
        ),
        ("PIC SVPP9 COMP-3", "7C", "0.007", "Decimal128(3, 3)"),
        ("PIC 99PPP", "'12'", "12000", "Int32"),
        ("PIC S9(4) COMP", "8000", "-32768", "Int32"),
        ("PIC 9(9) COMP-5", "FFFFFFFF", "4294967295", "Int64"),
        ("PIC 9(18) BINARY", "FFFFFFFFFFFFFFFF", "18446744073709551615", "UInt64"),
        ("PIC S9(7)V99 COMPUTATIONAL", "FFFFFF85", "-1.23", "Decimal128(10, 2)"),
        ("COMP-1", "C276A000", "-118.625", "Float64"),
        ("USAGE IS COMP-2", "4028000000000000", "0.15625", "Float64"),
        ("COMP-2", "0000000000000000", "0.0", "Float64"),
        ("PIC $$$,$$9.99CR", "' $1,234.50CR'", "-1234.50", "Decimal128(7, 2)"),
        ("PIC $$$,$$9.99DB", "'   $234.50  '", "234.50", "Decimal128(7, 2)"),
        ("PIC $**,**9.99-", "'$*****5.00-'", "-5.00", "Decimal128(7, 2)"),
        ("PIC ---9", "'  -5'", "-5", "Int32"),
        ("PIC +ZZ9", "'+  0'", "0", "Int32"),
        ("PIC ZZZ.ZZ", "'   .05'", "0.05", "Decimal128(5, 2)"),
        ("PIC ZZZ.ZZ", "'      '", "0.00", "Decimal128(5, 2)"),
        ("PIC ***.**", "'***.**'", "0.00", "Decimal128(5, 2)"),
        ("PIC Z.ZZ9,99", "'1.234,50'", "1234.50", "Decimal128(6, 2)"),
        ("PIC +99999,99", "'+00012,50'", "12.50", "Decimal128(7, 2)"),
        ("PIC ZZ,ZZ9", "' 1,250'", "1250", "Int32"),
        ("PIC 9(3) COMP-6", "0123", "123", "Int32"),
        ("PIC 9(4) COMP-6", "0000", "0", "Int32"),
        ("PIC S9(3) COMP-6", "123D", "-123", "Int32"),
        ("PIC 9(5) COMP-X", "010000", "65536", "Int32"),
        ("PIC 99 COMP-X", "FF", "255", "Int32"),
        ("PIC XX COMP-X", "4040", "16448", "Int32"),
        ("PIC S9(9) COMP", "'    '", "null", "Int32"),
        ("PIC 9(4) COMP", "'  '", "null", "Int32"),
        ("COMP-2", "'        '", "null", "Float64"),
        ("PIC N(2) DISPLAY-1", "45624566", "45624566", "Binary"),
        ("PIC 99/99/99", "'01/02/03'", "01/02/03", "Utf8"),
        ("PIC X(5)", "' ab  '", " ab", "Utf8"),
        ("PIC X(12)", "'a' 0000000000000000000000", "a", "Utf8"),
        ("PIC X(4) JUSTIFIED RIGHT", "'  ab'", "ab", "Utf8"),
        ("PIC N(3)", "65E5 672C 0020", "日本", "Utf8"),
    ];
    for (clauses, data, value, data_type) in cases {
        let table = check(&format!("01 R. 05 F {clauses}."), data, json!({"codepage": 37}), &[value]);
        assert_eq!(table.batch.column(0).data_type().to_string(), data_type, "{clauses}");
    }
}

#[test]
fn options_of_fields() {
    check("05 A COMP-1. 05 B COMP-2.", "3FC00000 C004000000000000", json!({"floats": "ieee"}), &["1.5|-2.5"]);
    check("05 A PIC ZZ9,99.", "' 12,50'", json!({"decimal": ","}), &["12.50"]);
    check("DECIMAL-POINT IS COMMA. 05 A PIC ZZ9,99.", "' 12,50'", json!({}), &["12.50"]);
    check("05 A PIC XX.", "4A 9F", json!({"codepage": "IBM-1141"}), &["Ä€"]);
    assert_eq!(read("05 A PIC XXX.", "'a ' 00", json!({"keep_padding": true})).unwrap().rows(), ["a \0"]);
    assert_says(read("05 A PIC X.", "00", json!({"codepage": "931"})), &["931", "1140 to 1149"]);
}

#[test]
fn a_little_endian_machine_reverses_only_comp_5_and_floats() {
    let copybook =
        "05 A PIC S9(4) COMP-5. 05 B PIC 9(7)V99 COMP-5. 05 C PIC S9(4) COMP. 05 D COMP-1. 05 E COMP-2.";
    let data = "FEFF 39300000 FFFE 0000C03F 00000000000004C0";
    check(copybook, data, json!({"byte_order": "little"}), &["-2|123.45|-2|1.5|-2.5"]);
    check("05 A COMP-1.", "C276A000", json!({"byte_order": "little", "floats": "ibm"}), &["-118.625"]);
    check("05 A PIC S9(4) COMP-5.", "FEFF", json!({"byte_order": "big"}), &["-257"]);
    let counted = "05 N PIC 99 COMP-5. 05 T PIC X OCCURS 0 TO 2 DEPENDING ON N.";
    check(counted, "0200 'ab'", json!({"byte_order": "little"}), &["2|[a, b]"]);
}

#[test]
fn comp_5_that_looks_little_endian_needs_its_order_named() {
    let copybook = "05 A PIC S9(9) COMP-5.";
    assert_says(read(copybook, "7B000000 C8000000", json!({})), &["COMP-5", "--byte-order little"]);
    assert_says(read(copybook, "01000000", json!({"codepage": "ascii"})), &["--byte-order little"]);
    check(copybook, "00000001", json!({"codepage": "ascii"}), &["1"]);
    check(copybook, "7B000000", json!({"byte_order": "big"}), &["2063597568"]);
}

#[test]
fn a_halfword_that_goes_past_its_picture_may_be_16448() {
    check("05 A PIC S9(4) COMP.", "403F 4040", json!({}), &["16447", "16448"]);
    assert!(
        check("05 A PIC S9(4) COMP.", "0001 4040", json!({}), &["1", "null"]).notes.contains("only blanks")
    );
}

#[test]
fn other_scripts() {
    for (codepage, clauses, data, text) in [
        (875, "PIC X(5)", "4148475441", "ΑΘΗΝΑ"),
        (277, "PIC XXX", "7B7C5B", "ÆØÅ"),
        (870, "PIC XX", "BA9A", "Łł"),
        (850, "PIC XXX", "90 84 20", "Éä"),
        (930, "PIC X(8)", "C1 0E 4562 4566 0F 40", "A日本"),
        (939, "PIC G(3)", "4562 4566 4040", "日本"),
        (930, "PIC N(2) DISPLAY-1", "4562 4566", "日本"),
    ] {
        check(&format!("05 F {clauses}."), data, json!({"codepage": codepage}), &[text]);
    }
}

#[test]
fn ascii_signs() {
    let copybook = "05 A PIC S99. 05 B PIC S99.";
    for (data, row) in [("1B1K", "12|-12"), ("1r1r", "-12|-12")] {
        let table = read_raw(copybook.as_bytes(), data.as_bytes(), json!({"codepage": "ascii"})).unwrap();
        assert_eq!(table.rows(), [row]);
        assert_eq!(write(copybook, &table.batch, json!({"codepage": "ascii"})).unwrap(), data.as_bytes());
    }
    assert_says(read_raw(b"05 A PIC X(9).", b"plain one", json!({})), &["--codepage ascii"]);
}

#[test]
fn the_first_bad_number_is_named() {
    let copybook = "01 R. 05 ID PIC XX. 05 NET-PAY PIC S9(3) COMP-3. 05 N PIC 99.";
    let data = "'aa' 123C '01'  'bb' 123C 'x0'  'cc' 1A3C '03'  'dd' 1234 '04'";
    assert_says(read(copybook, data, json!({})), &["record 2", "byte 6", "field N at offset 4", "X'A7F0'"]);
}

#[test]
fn bad_digits_and_signs() {
    let cases = [
        ("PIC S9(3) COMP-3", "1A3C", "bad digit"),
        ("PIC S9(3) COMP-3", "1234", "bad sign"),
        ("PIC 9(3) COMP-3", "123D", "bad sign"),
        ("PIC S9(2) COMP-3", "123C", "more digits"),
        ("PIC 999", "'1 3'", "bad digit"),
        ("PIC S999", "'12 '", "bad sign"),
        ("PIC S9 SIGN LEADING SEPARATE", "'11'", "bad sign"),
        ("PIC ZZ9.99", "'1 2.50'", "bad digit"),
        ("PIC ZZ9.99", "' 12,50'", "bad digit"),
        ("PIC ZZ9.99", "'12.505'", "more digits"),
    ];
    for (clauses, data, flaw) in cases {
        let copybook = format!("05 F {clauses}.");
        assert_says(read(&copybook, data, json!({"codepage": 37})), &["record 1", flaw, "--bad-values null"]);
        let table = read(&copybook, &data.repeat(2), json!({"codepage": 37, "bad_values": "null"})).unwrap();
        assert_eq!(table.rows(), ["null", "null"]);
        assert!(table.notes.contains("F made null: 2"), "{}", table.notes);
    }
}

#[test]
fn export_refuses_what_a_field_cannot_hold() {
    let one = |clauses: &str, array: ArrayRef| {
        write(
            &format!("05 A-B {clauses}."),
            &RecordBatch::try_from_iter([("a_b", array)]).unwrap(),
            json!({}),
        )
    };
    let whole = |value| Arc::new(Int64Array::from(vec![Some(0), value])) as ArrayRef;
    let float = |value| Arc::new(Float64Array::from(vec![value])) as ArrayRef;
    let text = |value: &str| Arc::new(StringArray::from(vec![value])) as ArrayRef;
    assert_eq!(one("PIC S9V99 COMP-3", float(-1.1)).unwrap(), bytes("110D"));
    assert_eq!(one("PIC 9(4)", text(" 42")).unwrap(), bytes("'0042'"));
    assert_says(one("PIC 99", whole(Some(100))), &["row 1", "A-B", "100", "too many digits"]);
    assert_says(one("PIC 99", whole(Some(-1))), &["no sign"]);
    assert_says(one("PIC S99 COMP", whole(Some(32_768))), &["too many digits"]);
    assert_says(one("PIC S99 COMP", whole(None)), &["null"]);
    assert_says(one("PIC 9PP", whole(Some(150))), &["would be lost"]);
    assert_says(one("PIC 9V99", float(1.005)), &["decimal places"]);
    assert_says(one("COMP-2", float(1e80)), &["range"]);
    assert_says(one("PIC XX", text("abc")), &["longer"]);
    assert_says(one("PIC XX", text("€")), &["037", "€"]);
    assert_says(one("PIC X. 05 OTHER PIC X", text("a")), &["OTHER", "lacks"]);
}
