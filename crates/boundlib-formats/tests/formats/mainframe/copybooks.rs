use serde_json::json;

use super::{bytes, read, read_raw};
use crate::records_support::assert_says;

const DATA: &str = "'Ann ' 12345C";

const FIXED: &str = "\
000100* Customers, with a comment that has 'one quote. 05 X PIC X.      CUST0001
000200 01  CUSTOMER.                                                    CUST0002
000300/
000400     05  FULL-NA                                                  CUST0003
000500-        ME        PIC X(4) VALUE 'a value. That goes on past the CUST0004
000600-        'line''s end'.
000700         88  UNKNOWN VALUES ARE SPACES, 'N/A' THRU \"Z. Z\" X'00'.
000800     EJECT
000900D    05  DEBUG PIC X.
001000     05  BALANCE PICTURE IS S9(3)V99 VALUE -1.5            COMP-3.00000010
001100     66  ALIAS RENAMES FULL-NAME THRU BALANCE.
";

#[test]
fn every_source_format_gives_the_same_record() {
    let long = format!(
        "000100 01 C.\n000200 05 FULL-NAME PIC X(4).\n000300 05 BALANCE PIC S9(3)V99{:50}COMP-3.",
        ""
    );
    let cards =
        format!("'{:80}{:80}'", "       05 FULL-NAME PIC X(4).", "       05 BALANCE PIC S999V99 COMP-3.");
    let copybooks = [
        FIXED.into(),
        FIXED.replace('\n', "\r\n").into(),
        FIXED.replace('\n', "\r").into(),
        format!("\u{feff}{FIXED}\x1a").into(),
        FIXED.encode_utf16().flat_map(u16::to_le_bytes).fold(vec![0xFF, 0xFE], |all, byte| [all, vec![byte]].concat()),
        b"* Gr\xf6\xdfe\n01 C.\n\t05 FULL-NAME pic x(4). *> a name\n    05 BALANCE\n pic s999v99 usage comp-3".to_vec(),
        ">>SOURCE FORMAT FREE\n    05 FULL-NAME\u{a0}PIC X (4).\n    05 BALANCE PIC S9(03)V9(02), COMP-3.".into(),
        long.into(),
        bytes(&cards),
    ];
    for copybook in copybooks {
        let table = read_raw(&copybook, &bytes(DATA), json!({})).unwrap();
        assert_eq!(
            (table.names().join("|"), table.rows()),
            ("FULL_NAME|BALANCE".into(), vec!["Ann|123.45".to_owned()])
        );
    }
}

#[test]
fn mistakes_name_their_line() {
    let cases = [
        ("01 R.\n05 A PIC X\n05 B PIC X.", "line 3: expected a period"),
        ("01 R.\n05 A PIC 9 VALUE 0\n05 B PIC X.", "line 3: expected a period"),
        ("05 A PIC 9.\n88 Y VALUE 1\n05 G.\n10 B PIC X.", "line 3: expected the period"),
        ("01 R.\n05 A PIC Q.", "line 2: A: PIC Q"),
        ("01 R.\n05 A PIC X(0).", "repeat count"),
        ("01 R.\n05 A PIC 9(39).", "38 digits"),
        ("01 R.\n05 A PIC X COMP-3.", "only 9, S, V and P"),
        ("01 R.\n05 A PIC 9 COMP-7.", "\"COMP-7\""),
        ("01 R.\n    05 A PIK X.\n    05 B PIC X.\n  05 LONG PIC X.", "line 2: expected a period"),
        ("01 R.\n05 A.", "neither a picture"),
        ("01 R.\nCOPY OTHER.", "line 2: COPY"),
        ("01 R.\n05 A PIC X.\n05 B REDEFINES C PIC X.", "line 3: REDEFINES C"),
        ("01 R.\n05 A PIC X OCCURS 1 TO 2 DEPENDING ON N.", "depends on N"),
        ("01 R.\n05 A OCCURS 999999999.\n10 B PIC X(999999999).", "16 MiB"),
        ("01 R.\n05 A PIC X VALUE 'open.", "never closed"),
        ("      * Nothing but a comment\n", "no fields"),
    ];
    for (copybook, message) in cases {
        assert_says(read(copybook, DATA, json!({})), &["copybook", message]);
    }
    assert_says(read(&"05 A PIC X.\n".repeat(50_001), DATA, json!({})), &["limit of 50000"]);
    assert_says(read(&"01 A PIC X.\n".repeat(1001), DATA, json!({})), &["limit of 1000"]);
    assert_says(read(&format!("05 {} PIC X.", "A".repeat(81)), DATA, json!({})), &["line 1"]);
    assert_says(read(&FIXED.replace("VALUE -1.5", "VALEU -1.5"), DATA, json!({})), &["line 10", "VALEU"]);
}
