//! Export in every record format.

use serde_json::json;

use super::{bytes, check, read, read_raw, write};
use crate::records_support::assert_says;

const BOOK: &str = "01 R. 05 ID PIC 99. 05 NOTE PIC X(4).";
const ORDER: &str = "05 N PIC 9. 05 T PIC X OCCURS 0 TO 3 DEPENDING ON N. 05 E PIC X.";

#[test]
fn variable_files_come_back_as_they_were_framed() {
    for data in [
        "00060000 '0.' 00080000 '2ab.' 00070000 '1c.'",
        "00020000 '0.' 00040000 '2ab.' 00030000 '1c.'",
        "06000000 '0.' 08000000 '2ab.' 07000000 '1c.'",
        "00000200 '0.' 00000400 '2ab.' 00000300 '1c.'",
        "00120000 00060000 '0.' 00080000 '2ab.'  000B0000 00070000 '1c.'",
        "00090000 '0.   ' 00090000 '2ab. ' 00090000 '1c.  '",
    ] {
        check(ORDER, data, json!({"recfm": "VB"}), &["0|[]|.", "2|[a, b]|.", "1|[c]|."]);
    }
    check(BOOK, "00090000 '01abc' 00060000 '02'", json!({"recfm": "V"}), &["1|abc", "2|null"]);
}

#[test]
fn options_frame_a_table_of_any_origin() {
    let table = read(ORDER, "'0.' '2ab.'", json!({"recfm": "stream"})).unwrap().batch;
    for (options, data) in [
        (json!({"recfm": "VB"}), "00060000 '0.' 00080000 '2ab.'"),
        (json!({"recfm": "VB", "block_descriptors": true}), "00120000 00060000 '0.' 00080000 '2ab.'"),
        (json!({"recfm": "VB", "blksize": 17}), "000A0000 00060000 '0.'  000C0000 00080000 '2ab.'"),
        (
            json!({"recfm": "VBS", "blksize": 15}),
            "000F0000 00060000 '0.' 00050100 '2'  000B0000 00070200 'ab.'",
        ),
        (json!({"recfm": "V", "descriptor_order": "little"}), "06000000 '0.' 08000000 '2ab.'"),
        (json!({"recfm": "stream"}), "'0.' '2ab.'"),
        (json!({"recfm": "lines"}), "'0.\n2ab.\n'"),
    ] {
        assert_eq!(write(ORDER, &table, options).unwrap(), bytes(data));
    }
    assert_says(write(ORDER, &table, json!({"recfm": "VB", "blksize": 11})), &["row 1", "--blksize"]);
}

#[test]
fn a_field_may_hold_the_length() {
    let copybook = "05 LEN PIC 9(4) COMP. 05 NOTE PIC X(6).";
    check(copybook, "0005 'abc' 0002 0003 'd'", json!({"length_field": "LEN"}), &["5|abc", "2|null", "3|d"]);
    let table = check(copybook, "0003 'abc' 0001 'd'", json!({"length_field": "LEN + 2"}), &["3|abc", "1|d"]);
    assert_says(write(copybook, &table.batch, json!({"length_field": "LEN"})), &["row 0", "3 bytes long"]);
    assert_says(read(copybook, "0009 'abcdefg'", json!({"length_field": "LEN"})), &["record 1", "length, 9"]);
}

#[test]
fn fixed_width_text_keeps_its_line_ends_and_its_blanks() {
    let options = json!({"recfm": "lines", "codepage": "ascii"});
    for text in ["01abc \n02    \n", "01abc\r\n02\r\n", "01abc\r\n02\n", "01abc\n02", "01\r\n\r\n\x1a"] {
        let table = read_raw(BOOK.as_bytes(), text.as_bytes(), options.clone()).unwrap();
        assert_eq!(write(BOOK, &table.batch, options.clone()).unwrap(), text.as_bytes());
    }
    let table = read(BOOK, "'01a\nb '", json!({})).unwrap();
    assert_says(write(BOOK, &table.batch, options), &["row 0", "end the line"]);
}

#[test]
fn a_plus_that_the_picture_lacks_comes_back() {
    let copybook = "05 P PIC 999 COMP-3. 05 Z PIC 99. 05 E PIC 99-. 05 F PIC --9. 05 PLAIN PIC 9-.";
    check(
        copybook,
        "123C '1B' '05-' ' +7' '1 '  004C '0{' '06+' '-10' '2-'",
        json!({}),
        &["123|12|-5|7|1", "4|0|6|-10|-2"],
    );
}
