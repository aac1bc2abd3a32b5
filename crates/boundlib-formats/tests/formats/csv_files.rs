use std::fmt::Write as _;
use std::io::Write as _;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use serde_json::json;

use crate::files::{Read, read, refusal, written};

const CLEAN: &str = "id,name,amount,day,zip\n1,Zoë,1234.5,2024-01-31,00123\n2,Lee,-0.25,2024-02-01,90210\n3,Al,,2024-03-15,10001\n";

fn csv(text: impl AsRef<[u8]>) -> Read {
    read("t.csv", text, json!({})).unwrap()
}

/// A column of these cells beside a column of names.
fn column_of(cells: &[&str], options: serde_json::Value) -> Read {
    let text = cells.iter().fold(String::from("x\tname\n"), |text, cell| text + cell + "\tn\n");
    read("t.csv", text, options).unwrap()
}

#[test]
fn a_clean_file_is_read_once_and_without_notes() {
    let table = csv(CLEAN);
    assert_eq!(
        (0..5).map(|column| table.type_of(column)).collect::<Vec<_>>(),
        ["Int64", "Utf8", "Float64", "Date32", "Utf8"]
    );
    assert_eq!(table.column(2), ["1234.5", "-0.25", "∅"]);
    assert_eq!(table.column(4), ["00123", "90210", "10001"]);
    assert_eq!((table.attempts, table.notes), (1, vec![]));
}

#[test]
fn untidy_files_give_the_clean_result() {
    let utf16 = |bom: &str, bytes: fn(u16) -> [u8; 2]| {
        (bom.to_owned() + CLEAN).encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(CLEAN.as_bytes()).unwrap();
    let semicolons = CLEAN.replace(',', ";");
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n  \n,,,,\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', ", "),
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace("1234.5", "\"1,234.5\"").replace("-0.25", "(0.25)"),
        CLEAN
            .replace("2024-01-31", "31/01/2024")
            .replace("2024-02-01", "1/2/2024")
            .replace("2024-03-15", "15/03/2024"),
        CLEAN
            .replace("2024-01-31", "31JAN2024")
            .replace("2024-02-01", "\"Feb 1, 2024\"")
            .replace("2024-03-15", "15.03.2024"),
        CLEAN.trim_end().to_owned(),
        CLEAN.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).collect(),
        semicolons.replace('.', ",").replace("1234", "1.234"),
        format!("# made by hand, \"today\n#\n{}", CLEAN.replace("\n2,", "\n# a remark\n#another\n2,")),
        CLEAN.lines().map(|line| format!("'{}'\n", line.replace(',', "','"))).collect(),
        CLEAN
            .replace(",,", ",NA,")
            .lines()
            .map(|line| line.split(',').map(|cell| format!("{cell:>12}")).collect::<String>() + "\n")
            .collect(),
        format!("sep=;\n{semicolons}"),
        format!("\u{feff}{CLEAN}\x1a"),
        format!("Sales, 2024\n\n{CLEAN}"),
        format!("Sales,,,,\nWho,,What,,\n{CLEAN}"),
    ];
    let bytes = [
        utf16("\u{feff}", u16::to_le_bytes),
        utf16("\u{feff}", u16::to_be_bytes),
        utf16("", u16::to_le_bytes),
        encoding_rs::WINDOWS_1252.encode(CLEAN).0.into_owned(),
        gzip.finish().unwrap(),
        zstd::encode_all(CLEAN.as_bytes(), 1).unwrap(),
    ];
    let clean = csv(CLEAN).batch;
    for file in texts.map(String::into_bytes).into_iter().chain(bytes) {
        assert_eq!(csv(&file).batch, clean, "{:?}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn cells_get_the_narrowest_type_that_loses_nothing() {
    let cases: &[(&[&str], &str, &[&str])] = &[
        (
            &["9223372036854775807", "-9223372036854775808"],
            "Int64",
            &["9223372036854775807", "-9223372036854775808"],
        ),
        (&["1", "12345678901234567890"], "Utf8", &["1", "12345678901234567890"]),
        (&["0.5", "9007199254740993"], "Utf8", &["0.5", "9007199254740993"]),
        (&["+4915112345678"], "Utf8", &["+4915112345678"]),
        (&["1", "NaN", "1e3", "-inf", "."], "Float64", &["1.0", "NaN", "1000.0", "-inf", "∅"]),
        (&["45E0134", "12E20"], "Utf8", &["45E0134", "12E20"]),
        (&["4.5E12", "12E+2", "1E5"], "Float64", &["4500000000000.0", "1200.0", "100000.0"]),
        (&["1e999", "1"], "Utf8", &["1e999", "1"]),
        (&["1.234", "2.500"], "Float64", &["1.234", "2.5"]),
        (&["1,234,567", "12"], "Int64", &["1234567", "12"]),
        (&["1\u{a0}234,5", "3,25-"], "Float64", &["1234.5", "-3.25"]),
        (&["TRUE", "false", "NULL"], "Boolean", &["true", "false", "∅"]),
        (&["1/31/2024", "2/1/2024"], "Date32", &["2024-01-31", "2024-02-01"]),
        (&["13/01/2024", "01/13/2024"], "Utf8", &["13/01/2024", "01/13/2024"]),
        (&["2024-02-30"], "Utf8", &["2024-02-30"]),
        (
            &["9999-12-31 23:59:59", "2024-01-02"],
            "Timestamp(µs)",
            &["9999-12-31T23:59:59", "2024-01-02T00:00:00"],
        ),
        (&["2024-01-02T03:04:05.123456789"], "Timestamp(ns)", &["2024-01-02T03:04:05.123456789"]),
        (&["2024-01-02T03:00:00+01:00"], "Timestamp(µs, \"UTC\")", &["2024-01-02T02:00:00Z"]),
        (&["2024-01-02T03:00Z", "2024-01-02T03:00"], "Utf8", &["2024-01-02T03:00Z", "2024-01-02T03:00"]),
        (&["12:30:00 AM", "1:05:09 pm"], "Time64(µs)", &["00:30:00", "13:05:09"]),
    ];
    for (cells, data_type, values) in cases {
        let table = column_of(cells, json!({}));
        assert_eq!(
            (table.type_of(0).as_str(), table.column(0)),
            (*data_type, values.iter().map(|value| value.to_string()).collect())
        );
    }
}

#[test]
fn what_is_ambiguous_stays_text_with_a_note_and_an_option_settles_it() {
    let cases = [
        (["01/02/2024", "03/04/2024"], "--day-first", json!({"day_first": true}), "2024-02-01"),
        (["01/02/2024", "03/04/2024"], "--month-first", json!({"day_first": false}), "2024-01-02"),
        (["1,234", "5"], "--decimal", json!({"decimal": ","}), "1.234"),
        (["1,234", "5"], "--decimal", json!({"decimal": "."}), "1234"),
        (["NA", "DE"], "--null NA", json!({"null_values": ["NA"]}), "∅"),
        (["#DIV/0!", "5"], "#DIV/0!", json!({"null_values": ["#DIV/0!"]}), "∅"),
        (["01/02/24", "03/04/24"], "--type", json!({"types": {"x": "date:%d/%m/%y"}}), "2024-02-01"),
    ];
    for (cells, hint, options, settled) in cases {
        let table = column_of(&cells, json!({}));
        assert!(table.column(0) == cells && table.has_note(hint), "{cells:?}: {:?}", table.notes);
        let table = column_of(&cells, options);
        assert_eq!((table.column(0)[0].as_str(), table.notes), (settled, vec![]));
    }
}

#[test]
fn a_late_cell_changes_the_type_of_the_whole_column() {
    let rows = 12_000;
    let mut text = String::from("count,code,sparse,day,padding\n");
    for row in 0..rows {
        writeln!(text, "{row},1.50,NA,01/02/2024,{:x<100}", "").unwrap();
    }
    let table = csv(format!("{text}0.5,A7,3,25/02/2024,x\n"));
    assert_eq!(
        (0..4).map(|column| table.type_of(column)).collect::<Vec<_>>(),
        ["Float64", "Utf8", "Int64", "Date32"]
    );
    assert_eq!(
        (0..4).map(|column| table.column(column).swap_remove(7)).collect::<Vec<_>>(),
        ["7.0", "1.50", "∅", "2024-02-01"]
    );
    assert_eq!((table.batch.num_rows(), table.attempts), (rows + 1, 2));
    assert!(table.has_note("\"A7\""));

    assert_eq!(csv(format!("{text}1,1,1,,x\n")).type_of(2), "Int64");
    assert_eq!(csv([text.as_bytes(), b"1,1,,,caf\xe9\n"].concat()).column(4)[rows], "café");
    assert!(refusal("t.csv", format!("{text}1,2\n"), json!({})).contains(&format!("line {}", rows + 2)));
}

#[test]
fn declared_types_are_exact_or_refused() {
    let typed =
        |cell: &str, name: &str| read("t.csv", format!("x|y\n{cell}|n\n"), json!({"types": {"x": name}}));
    for (cell, name, value) in [
        ("00123", "int16", "123"),
        ("12.0", "int8", "12"),
        ("18446744073709551615", "uint64", "18446744073709551615"),
        ("1.234,5", "decimal(8,2)", "1234.50"),
        ("12345678901234567890", "decimal(20,0)", "12345678901234567890"),
        ("yes", "bool", "true"),
        ("12", "category", "12"),
        ("2024-07-01 12:00", "timestamp[s,Europe/Berlin]", "2024-07-01T12:00:00+02:00"),
        ("20240131", "date:%Y%m%d", "2024-01-31"),
    ] {
        assert_eq!(typed(cell, name).unwrap().column(0), [value]);
    }
    for (cell, name) in [
        ("300", "int8"),
        ("1.5", "int64"),
        ("1.2345", "decimal(8,2)"),
        ("1e60", "float32"),
        ("01/02/2024", "date"),
    ] {
        let message = typed(cell, name).err().unwrap().to_string();
        assert!(message.contains("line 2, column \"x\"") && message.contains(cell), "{message}");
    }
}

#[test]
fn headers_are_found_named_or_done_without() {
    let table = csv("1,Ann,2.5\n2,Bob,3.5\n");
    assert!(
        table.names() == ["column_1", "column_2", "column_3"]
            && table.batch.num_rows() == 2
            && table.has_note("--header")
    );
    assert_eq!(csv("country,2019,2020\nDE,1,2\n").names(), ["country", "2019", "2020"]);
    assert_eq!(csv(",a,a,a_3\n0,1,2,3\n").names(), ["column_1", "a", "a_3_", "a_3"]);
    assert_eq!((csv("a,b\n").names(), csv("a,b\n").batch.num_rows()), (vec!["a".into(), "b".into()], 0));
    assert_eq!(csv("a,b,\n1,2,\n").names(), ["a", "b"]);
    assert_eq!(csv("note\nfirst; second\nthird\nfourth\n").column(0), ["first; second", "third", "fourth"]);
    assert!(csv("item,n\na,1\nb,2\nTotal,3\n").has_note("line 4"));
    assert_eq!(read("t.csv", "a,b\n1\n2,3\n", json!({"pad_rows": true})).unwrap().column(1), ["∅", "3"]);
}

#[test]
fn broken_files_are_refused_with_the_cause() {
    let cyrillic = encoding_rs::WINDOWS_1251.encode("name,n\nПривет,1\n").0;
    let cases: [(&[u8], &str); 12] = [
        (b"", "empty"),
        (b"a,b\n1,2\n3,4\n5", "line 4 (\"5\") has 1 of the 2 fields"),
        (b"a,b\n1,2\n3,4\n5,6,7\n", "line 4 has more than the 2 fields"),
        (b"a,b\n\"1\n\"\"\n\",2\n3,\"4\n", "line 5 has a quote"),
        (b"a,b\n1,2\n\"5\" nail,2\n", "--no-quotes"),
        (b"x\n1,5\n2,5\n", "--delimiter"),
        (b"a,b\nZo\xc3\xab,caf\xe9\n", "--encoding"),
        (b"BZh91AY&SY", "bzip2"),
        (b"id,name,note\n1,Ann,\n2,Lee, Al,\n", "line 3 (\"2,Lee, Al,\") has a separator more"),
        (
            b"id,n\n1,10\n2,20\n\nid,n,m\n3,30,1\n4,40,1\n5,50,1\n",
            "two tables, from line 1 (\"id,n\") and from line 5",
        ),
        (b"\"a\"\t\"b\"\n\"1\"\t\"cut", "never closed"),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b", "cut short"),
    ];
    for (file, cause) in cases {
        let message = refusal("t.csv", file, json!({}));
        assert!(message.contains("t.csv") && message.contains(cause), "{message}");
    }
    assert!(csv(&cyrillic).column(0) == ["Привет"] && csv(&cyrillic).has_note("windows-1251"));
    assert_eq!(read("t.csv", &cyrillic, json!({"encoding": "cp1251"})).unwrap().column(0), ["Привет"]);
    assert!(refusal("t.csv", CLEAN, json!({"types": {"nome": "int"}})).contains("\"nome\""));
}

#[test]
fn any_text_survives_export_and_import_across_chunks() {
    let mut random = fastrand::Rng::with_seed(8);
    let pieces = ["\"", ",", "\n", "\r\n", " ", "é", ";", "\"\"", "some longer words", "\t"];
    let mut text = || {
        (random.u8(..9) > 0)
            .then(|| (0..random.usize(..40)).map(|_| pieces[random.usize(..10)]).collect::<String>())
    };
    let rows = 16_000;
    let columns: [(_, ArrayRef); 4] = [
        ("a", Arc::new((0..rows).map(|_| text()).collect::<StringArray>())),
        ("n", Arc::new(Int64Array::from_iter_values(0..rows))),
        ("b", Arc::new((0..rows).map(|_| text()).collect::<StringArray>())),
        (
            "f",
            Arc::new(Float64Array::from_iter_values(
                (0..rows).map(|_| f64::from_bits(random.u64(..0x7ff << 52))),
            )),
        ),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let file = written("t.csv", std::slice::from_ref(&batch), json!({})).unwrap();
    assert!(file.len() > 2 << 20);
    assert!(csv(&file).batch.columns() == batch.columns());
    let other_reader =
        csv::Reader::from_reader(&file[..]).into_records().map(|record| record.unwrap()[2].to_owned());
    let expected = batch.column(2).as_any().downcast_ref::<StringArray>().unwrap();
    assert!(other_reader.eq(expected.iter().map(Option::unwrap_or_default)));
}

#[test]
fn mangled_text_never_panics() {
    let mut random = fastrand::Rng::with_seed(9);
    let json = "{\"a\":[1,{\"b\":\"2024-01-31T01:02:03Z\"}],\"c\":-1.5e3}\n{\"a\":null,\"c\":\"\\u00e9\"}\n";
    let mut accepted = 0;
    for round in 0..1500 {
        let (name, mut file) =
            if round % 3 == 0 { ("t.jsonl", Vec::from(json)) } else { ("t.csv", Vec::from(CLEAN)) };
        for _ in 0..random.usize(1..5) {
            let at = random.usize(..file.len());
            let byte = random.choice(b"\",;\n\r 0.-:{}[]\\e\xff\0").unwrap();
            file.splice(at..at + random.usize(..2), (0..random.usize(..3)).map(|_| *byte));
        }
        match read(name, &file, json!({"pad_rows": random.bool()})) {
            Ok(_) => accepted += 1,
            Err(error) => assert!(!error.to_string().contains("worker"), "{file:?}"),
        }
    }
    assert!(accepted > 100);
}

#[test]
fn other_dialects_are_told_from_the_usual_one() {
    let cases: &[(&str, &[&str], &[&str])] = &[
        (
            "\"mass\" \"wings\"\n\"wren\" 9 2\n\"red kite\" 900 2\n",
            &["column_1", "mass", "wings"],
            &["wren", "red kite"],
        ),
        ("mass\twings\nwren\t9\t2\nkite\t900\t2\n", &["column_1", "mass", "wings"], &["wren", "kite"]),
        ("town       piers\nNew York      12\nAyr        1,000\n", &["town", "piers"], &["New York", "Ayr"]),
        ("full name\nAnn Lee\nAl Ray\n", &["full name"], &["Ann Lee", "Al Ray"]),
        ("order time\n2024-01-02 03:04:05\n", &["order time"], &["2024-01-02T03:04:05"]),
        ("item,id\n\"a 12\\\" pipe\",1\nb\\,c\\d,2\n", &["item", "id"], &["a 12\" pipe", "b,c\\d"]),
        ("path,id\n\"C:\\\",1\n", &["path", "id"], &["C:\\"]),
        ("line\tid\n\"Stop,\" she said.\t1\n\"Go\t2\n", &["line", "id"], &["\"Stop,\" she said.", "\"Go"]),
        ("name,id\n't Hooft,1\n'quoted',2\n", &["name", "id"], &["'t Hooft", "'quoted'"]),
        ("#id,name\n#ff0000,red\n# 1,one\nx,y\nz,z\n", &["#id", "name"], &["#ff0000", "# 1", "x", "z"]),
        ("# units: m\n# x,y\n1,2\n3,4\n", &["# x", "y"], &["1", "3"]),
        ("score\r\n\r\n1\r\n \r\n3\r\n\r\n", &["score"], &["∅", "1", "∅", "3"]),
    ];
    for (text, names, first) in cases {
        let table = csv(text);
        assert_eq!(
            (table.names(), table.column(0)),
            (
                names.iter().map(|name| name.to_string()).collect(),
                first.iter().map(|cell| cell.to_string()).collect()
            ),
            "{text}"
        );
    }
    assert_eq!(read("t.csv", b"a\n\x90t\x82\n", json!({"encoding": "cp850"})).unwrap().column(0), ["Été"]);
}

#[test]
fn late_backslashes_comments_and_blanks_are_found() {
    let filler = format!("{}\n", "x".repeat(99));
    let two = format!("n,text\n{}", format!("1,{filler}").repeat(6000));
    assert_eq!(csv(format!("{two}2,\"a\\\"b\"\n")).column(1)[6000], "a\"b");
    assert_eq!(csv(format!("{two}# the end\n")).batch.num_rows(), 6000);
    let one = csv(format!("text\n{}{}end\n\n", filler.repeat(5000), "\n".repeat(100_000)));
    assert_eq!((one.batch.num_rows(), one.batch.column(0).null_count()), (105_001, 100_000));
}

#[test]
fn rows_of_nulls_and_marked_text_survive_export() {
    let columns: [(_, ArrayRef); 2] = [
        ("a", Arc::new(StringArray::from(vec![Some("# x"), None, Some("'y'"), None]))),
        ("n", Arc::new(Int64Array::from(vec![Some(1), None, Some(3), None]))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    assert_eq!(csv(written("t.csv", std::slice::from_ref(&batch), json!({})).unwrap()).batch, batch);
}

#[test]
fn nulls_and_empty_texts_survive_export_in_any_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let values = [None, None, Some(""), Some("tea"), Some("milk, cold")];
    for round in 0..300 {
        let rows = random.usize(1..7);
        let names =
            [&["item"][..], &["first item"], &["item", "note"], &["item, first", "note", "more"]][round % 4];
        let column = |name| {
            let cells: StringArray = (0..rows).map(|_| random.choice(values).unwrap()).collect();
            (name, Arc::new(cells) as ArrayRef, true)
        };
        let batch = RecordBatch::try_from_iter_with_nullable(names.iter().map(column)).unwrap();
        let text = written("t.csv", std::slice::from_ref(&batch), json!({})).unwrap();
        assert_eq!(csv(&text).batch, batch, "{:?}", String::from_utf8_lossy(&text));
    }
    let slice = |cell: Option<&str>| {
        RecordBatch::try_from_iter_with_nullable([(
            "item",
            Arc::new(StringArray::from(vec![cell])) as ArrayRef,
            true,
        )])
        .unwrap()
    };
    let late_null = [vec![slice(Some("tea")); 20], vec![slice(None)]].concat();
    assert_eq!(csv(written("t.csv", &late_null, json!({})).unwrap()).column(0)[19..], ["tea", "∅"]);
    // As Arrow writes a row of nulls, and as a spreadsheet writes no row.
    assert_eq!(csv("\"a\",\"b\"\n\"x\",1\n,\n").column(0), ["x", "∅"]);
    assert_eq!(csv("\"a, first\",b\nx,1\n,\n").column(0), ["x"]);
    assert_eq!(csv("\"a\"\n\"x\"\n\n").column(0), ["x"]);
}

#[test]
fn bad_rows_are_set_aside_with_their_line() {
    let text = "id,name\n1,Ann\n2\n3,\"A\"\"l\",x\nfour,\"Lee\nRay\"\n5,\"B\"o\n6,Cy\n";
    let file = crate::records_support::temporary(text.as_bytes());
    let table =
        crate::records_support::import(file.path(), json!({"reject": "r.csv", "types": {"id": "int8"}}))
            .unwrap();
    assert_eq!(table.rows(), ["1|Ann", "6|Cy"]);
    let found: Vec<_> = table.rejects.iter().map(|bad| (bad.record, bad.data.as_str())).collect();
    assert_eq!(found, [(3, "2"), (4, "3,\"A\"\"l\",x"), (5, "four,\"Lee\nRay\""), (7, "5,\"B\"o")]);
}
