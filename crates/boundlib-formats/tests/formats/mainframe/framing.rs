use serde_json::json;

use super::{bytes, read, read_raw};
use crate::records_support::assert_says;

const BOOK: &str = "01 R. 05 ID PIC 99. 05 NOTE PIC X(10).";
const ROWS: [&str; 3] = ["1|abc", "2|null", "3|abcdefghij"];

#[test]
fn descriptors_are_detected() {
    let files = [
        "00090000 '01abc' 00060000 '02' 00100000 '03abcdefghij'",
        "00050000 '01abc' 00020000 '02' 000C0000 '03abcdefghij'",
        "00130000 00090000 '01abc' 00060000 '02'  00140000 00100000 '03abcdefghij'",
        "000F0000 00050000 '01abc' 00020000 '02'  00100000 000C0000 '03abcdefghij'",
        "000D0000 00090000 '01abc'  000A0000 00060000 '02'  00140000 00100000 '03abcdefghij'",
        "09000000 '01abc' 06000000 '02' 10000000 '03abcdefghij'",
        "00000500 '01abc' 00000200 '02' 00000C00 '03abcdefghij'",
        "80000023 00090000 '01abc' 00060000 '02' 00100000 '03abcdefghij'",
    ];
    for (data, recfm) in files.iter().flat_map(|data| ["V", "vb", "VBS"].map(|recfm| (data, recfm))) {
        assert_eq!(read(BOOK, data, json!({"recfm": recfm})).unwrap().rows(), ROWS, "{data}");
    }
    assert_eq!(read(BOOK, "", json!({"recfm": "VB"})).unwrap().batch.num_rows(), 0);
}

#[test]
fn a_file_longer_than_the_sample_and_a_batch() {
    let data = bytes("00230000 00090000 '01abc' 00060000 '02' 00100000 '03abcdefghij'").repeat(12_000);
    let table = read_raw(BOOK.as_bytes(), &data, json!({"recfm": "VB"})).unwrap();
    assert_eq!(table.rows(), ROWS.repeat(12_000));
    let mut bad = data;
    let at = bad.len() - 12;
    bad[at] = 0;
    assert_says(read_raw(BOOK.as_bytes(), &bad, json!({"recfm": "VB"})), &["record 36000", "ID at offset 0"]);
}

#[test]
fn spanned_records_are_joined() {
    let data = "00190000 00090000 '01abc' 00060000 '02' 00060100 '03'  000C0000 00080300 'abcd'  000E0000 000A0200 'efghij'";
    assert_eq!(read(BOOK, data, json!({"recfm": "VBS"})).unwrap().rows(), ROWS);
    assert_says(read(BOOK, data, json!({"recfm": "VB"})), &["record 3", "--recfm VBS"]);
    assert_says(
        read(BOOK, &data.replace("00060100", "00060000"), json!({"recfm": "VBS"})),
        &["out of order"],
    );
}

#[test]
fn ambiguous_descriptors_name_their_option() {
    let (book, data) = ("05 A PIC 99 COMP. 05 B PIC X(8).", "000A0000 00060000 0007");
    assert_says(read(book, data, json!({"recfm": "V"})), &["--block-descriptors"]);
    for (blocks, value) in [(true, "7"), (false, "6")] {
        assert_eq!(
            read(book, data, json!({"recfm": "V", "block_descriptors": blocks})).unwrap().column("A"),
            [value]
        );
    }
    let data = "00060000 0001 00080000 00040000 00040000";
    assert_says(read(book, data, json!({"recfm": "V"})), &["--descriptor-lengths"]);
    for (lengths, rows) in [("inclusive", 3), ("exclusive", 2)] {
        assert_eq!(
            read(book, data, json!({"recfm": "V", "descriptor_lengths": lengths})).unwrap().batch.num_rows(),
            rows
        );
    }
}

#[test]
fn damaged_variable_files() {
    let variable = || json!({"recfm": "VB"});
    assert_says(read(BOOK, "'01abcdefghij'", variable()), &["X'F0F18182'", "rdw"]);
    assert_says(read(BOOK, "00090000 '01abc' 00090000 '02'", variable()), &["record 2", "3 bytes too soon"]);
    assert_says(read(BOOK, "00090000 '01abc' 00050000 '2'", variable()), &["record 2", "only a part"]);
    assert_says(read(BOOK, "00110000 '01abcdefghijk'", variable()), &["longer than the 12 bytes", "--lrecl"]);
    assert_eq!(
        read(BOOK, "00110000 '01abcdefghijk'", json!({"recfm": "VB", "lrecl": 17})).unwrap().rows(),
        ["1|abcdefghij|k"]
    );
}

#[test]
fn fixed_files_of_the_wrong_size() {
    assert_says(read(BOOK, "'01abcdefghij02'", json!({})), &["14 bytes", "record length 12", "2 bytes over"]);
    assert_says(read(BOOK, "00090000 '01abc'", json!({})), &["--recfm VB"]);
    assert_says(read(BOOK, "00060000 '01' 00060000 '02'", json!({})), &["--recfm VB", "--recfm FB"]);
    assert_says(read(BOOK, "'01abcdefgh'", json!({"lrecl": 10})), &["--lrecl is 10", "12 bytes"]);
}

#[test]
fn headers_and_trailers() {
    let by_bytes = read(BOOK, "'HDR' '01abc       ' 'END.'", json!({"header_bytes": 3, "trailer_bytes": 4}));
    assert_eq!(by_bytes.unwrap().rows(), ["1|abc"]);
    let data = "00070000 'HDR' 00090000 '01abc' 00060000 '02' 00070000 'END'";
    assert_eq!(
        read(BOOK, data, json!({"recfm": "V", "header_records": 1, "trailer_records": 1})).unwrap().rows(),
        ROWS[..2]
    );
    assert_says(read(BOOK, "'ab'", json!({"header_bytes": 3})), &["fewer than"]);
}

#[test]
fn lines() {
    let options = json!({"recfm": "lines", "codepage": "ascii"});
    let table = read_raw(BOOK.as_bytes(), b"01abc\r\n\n02\n03abcdefghij\r\n\x1a", options.clone()).unwrap();
    assert_eq!(table.rows(), ["1|abc", "2|", "3|abcdefghij"]);
    let untidy = "\u{feff}01abc\r   \r02\r03abcdefghij   ";
    assert_eq!(read_raw(BOOK.as_bytes(), untidy.as_bytes(), options.clone()).unwrap().rows(), table.rows());
    assert_eq!(read_raw(BOOK.as_bytes(), b"01caf\xe9", options.clone()).unwrap().rows(), ["1|café"]);
    assert_says(read_raw(BOOK.as_bytes(), "01café".as_bytes(), options.clone()), &["record 1", "UTF-8"]);
    assert_says(read_raw(BOOK.as_bytes(), b"01\n02abcdefghijk\n", options), &["record 2", "longer"]);
    assert_says(
        read_raw(BOOK.as_bytes(), b"03abcdefghij\n", json!({"codepage": "ascii"})),
        &["--recfm lines"],
    );
}
