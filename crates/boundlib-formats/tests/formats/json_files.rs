use serde_json::json;

use crate::files::{read, refusal, written};
use crate::records_support::{assert_says, import, temporary};

#[test]
fn keys_become_columns_and_nest() {
    let text = r#"{"id":1,"at":"2024-01-31","tags":["a"],"who":{"n":1.5},"zip":"90210"}

{"zip":"NA","id":2,"tags":[],"who":null,"big":12345678901234567890,"mixed":{"a": 1}}
{"id":3,"who":{"n":2,"m":true},"mixed":"\u00e9"}"#;
    let table = read("t.jsonl", text, json!({})).unwrap();
    assert_eq!(table.names(), ["id", "at", "tags", "who", "zip", "big", "mixed"]);
    assert_eq!([0, 1, 4, 5].map(|column| table.type_of(column)), ["Int64", "Date32", "Utf8", "Utf8"]);
    assert_eq!(table.column(2), ["[a]", "[]", "∅"]);
    assert_eq!(table.column(3), ["{n: 1.5, m: ∅}", "∅", "{n: 2.0, m: true}"]);
    assert_eq!(table.column(5), ["∅", "12345678901234567890", "∅"]);
    assert_eq!(table.column(6), ["∅", "{\"a\": 1}", "é"]);
    assert!(table.has_note("\"mixed\""));

    let again = written("t.jsonl", std::slice::from_ref(&table.batch), json!({})).unwrap();
    assert_eq!(read("no extension", again, json!({})).unwrap().batch, table.batch);
}

#[test]
fn lines_and_arrays_agree_across_chunks_and_late_keys_count() {
    let mut rows: Vec<_> = (0..12_000)
        .map(|n| json!({"n": n, "text": "}\n{\"".repeat(20), "list": [{"a": 1}, {"a": 2}]}))
        .collect();
    rows.push(json!({"n": 0.5, "late": true}));
    let lines =
        read("t.jsonl", rows.iter().map(|row| format!("{row}\r\n")).collect::<String>(), json!({})).unwrap();
    assert_eq!(
        (lines.batch.num_rows(), lines.type_of(0), lines.type_of(3)),
        (12_001, "Float64".into(), "Boolean".into())
    );
    assert!(
        read("t.json", serde_json::to_string_pretty(&rows).unwrap(), json!({})).unwrap().batch == lines.batch
    );
}

/// Whatever comes after the first chunk, the table is the one that a file with it in front gives.
#[test]
fn a_guess_never_changes_the_result() {
    let cases = [
        ("1", "2", 1),
        ("1", "null", 1),
        ("[1]", "[]", 1),
        (r#""a""#, r#""2024-01-31""#, 1),
        ("1", "0.5", 2),
        ("1", r#""2""#, 2),
        (r#""a""#, "2", 2),
        ("null", "true", 2),
        ("{}", r#"{"b":1}"#, 2),
        (r#"{"b":1}"#, r#"{"b":1,"c":2}"#, 2),
        ("[]", "[1]", 2),
        ("[1]", "1", 2),
        (r#""""#, r#""2024-01-31""#, 2),
        (r#""01/02/2024""#, r#""13/02/2024""#, 2),
        (r#""2024-01-31""#, r#""soon""#, 2),
    ];
    let padding = " ".repeat(300_000);
    for (usual, late, attempts) in cases {
        let (usual, late) = (format!("{{\"a\":{usual}}}"), format!("{{\"a\":{late} }}\n"));
        let short = read("t.jsonl", format!("{usual}\n").repeat(2) + &late, json!({})).unwrap();
        let long = read("t.jsonl", format!("{usual}{padding}\n").repeat(2) + &late, json!({})).unwrap();
        assert_eq!((long.batch, long.notes, long.attempts), (short.batch, short.notes, attempts), "{late}");
    }
    let text = format!("{{\"a\":1}}{padding}\n").repeat(2) + r#"{"b":1}"#;
    assert_eq!(read("t.jsonl", text, json!({"types": {"b": "int8"}})).unwrap().type_of(1), "Int8");
}

#[test]
fn pythons_words_for_nan_and_infinity_are_read() {
    let table =
        read("t.jsonl", "{\"a\":NaN,\"b\":\"\\\" NaN\"}\n{\"a\":-Infinity}\n{\"a\":1}", json!({})).unwrap();
    assert_eq!(
        (table.column(0), table.column(1)[0].as_str()),
        (["NaN", "-inf", "1.0"].map(String::from).into(), "\" NaN")
    );
}

#[test]
fn broken_files_are_refused_with_the_line() {
    let deep = format!("{{\"a\":{}", "[".repeat(100_000));
    for (text, cause) in [
        ("", "empty"),
        ("{\"a\":1}\n{\"a\":2\n{\"a\":3}\n", "line 2"),
        ("{\"a\":1}\n7\n", "line 2"),
        ("{\"a\":1}\n{\"a\":1,\"a\":2}\n", "line 2: the key \"a\" appears twice"),
        ("[{\"a\":1},", "cut short"),
        (&deep, "line 1"),
    ] {
        let message = refusal("t.jsonl", text, json!({}));
        assert!(message.contains(cause), "{message}");
    }
    assert!(
        refusal("t.jsonl", "{\"a\":1}\n{\"a\":\"x\"}", json!({"types": {"a": "int8"}})).contains("line 2")
    );
}

#[test]
fn nan_and_infinity_survive_export_as_valid_json() {
    let table =
        read("t.jsonl", "{\"a\":NaN,\"b\":[1,-Infinity],\"c\":\"NaN\"}\n{\"a\":0.5,\"c\":\"x\"}", json!({}))
            .unwrap();
    let file = written("t.jsonl", std::slice::from_ref(&table.batch), json!({})).unwrap();
    assert!(file.starts_with(br#"{"a":"NaN","b":[1.0,"-Infinity"],"c":"NaN"}"#));
    let again = read("t.jsonl", file, json!({})).unwrap();
    assert_eq!((again.batch, again.notes), (table.batch, vec![]));
}

#[test]
fn bad_rows_are_set_aside_with_their_line() {
    let bad = [
        (r#"{"id":2,"stray":"cut"#, "not valid JSON"),
        (r#"{"id":3,"stray":[NaN,"#, "not valid JSON"),
        ("Traceback (most recent call last):", "not a JSON object"),
        ("[1, 2]", "not a JSON object"),
        (r#"{"id":4,"stray":1} and more"#, "not a JSON object"),
        (r#"{"id":5,"id":5}"#, "appears twice"),
        (r#"{"id":6,"who":{"n":1,"n":2}}"#, "appears twice"),
        (r#"{"id":300}"#, "cannot be read as Int8"),
    ];
    let good = format!(r#"{{"id":1,"note":"NaN","who":{{"n":7}}{:500}}}"#, "");
    // The first bad row lies past the rows that the types are guessed from, or among them.
    for lead in [1000, 1] {
        let lines = bad.iter().map(|(line, _)| format!("{line}\n{good}\n"));
        let file = temporary((format!("{good}\n").repeat(lead) + &lines.collect::<String>()).as_bytes());
        let mut options = json!({"format": "jsonl", "reject": "r.csv", "types": {"id": "int8"}});
        let table = import(file.path(), options.clone()).unwrap();
        assert_eq!(table.rows(), vec!["1|NaN|{n: 7}"; lead + bad.len()]);
        assert_eq!(table.rejects.len(), bad.len());
        for (index, (reject, (line, cause))) in table.rejects.iter().zip(bad).enumerate() {
            assert_eq!((reject.record as usize, reject.data.as_str()), (lead + 1 + 2 * index, line));
            assert!(reject.cause.contains(cause), "{reject:?}");
        }
        options["reject_limit"] = 7.into();
        assert_says(import(file.path(), options), &["limit of 7"]);
    }
}

#[test]
fn a_broken_row_is_set_aside_only_where_its_end_is_known() {
    let options = json!({"format": "jsonl", "reject": "r.csv"});
    let indented = "{\n  \"a\": [\n    {\"b\": 1},\n  ]\n}\n{\n  \"c\": 2\n}\n";
    let table = import(temporary(indented.as_bytes()).path(), options.clone()).unwrap();
    assert_eq!((table.rows(), table.rejects.len()), (vec!["2".to_owned()], 1));
    for array in ["[{\"a\":1},{\"a\":},{\"a\":3}]", "[\n {\"a\":1},\n {\"a\":},\n {\"a\":3}\n]"] {
        assert_says(import(temporary(array.as_bytes()).path(), options.clone()), &["not valid JSON"]);
    }
}
