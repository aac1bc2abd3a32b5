use std::fs;
use std::os::unix::fs::PermissionsExt;

use arrow_array::RecordBatchIterator;
use arrow_schema::ArrowError;
use boundlib_formats::{Error, ExportOptions, export};
use serde_json::json;

use crate::files::{read, stream, written};

fn text_of(csv: &str, name: &str, options: serde_json::Value) -> Result<String, Error> {
    let batch = read("t.csv", csv, json!({})).unwrap().batch;
    Ok(String::from_utf8_lossy(&written(name, &[batch], options)?).into_owned())
}

#[test]
fn a_file_appears_whole_or_not_at_all() {
    let directory = tempfile::tempdir().unwrap();
    let (path, batches) =
        (directory.path().join("t.csv"), [read("t.csv", "a,b\n1,x\n", json!({})).unwrap().batch]);
    let failing = || {
        RecordBatchIterator::new([Ok(batches[0].clone()), Err(ArrowError::DivideByZero)], batches[0].schema())
    };
    let mut replace = ExportOptions::default();
    replace.replace = true;

    assert!(matches!(export(failing(), &path, &replace), Err(Error::Stream(_))));
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);

    fs::write(&path, "old").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    assert!(matches!(export(stream(&batches), &path, &ExportOptions::default()), Err(Error::Exists(_))));
    assert!(export(failing(), &path, &replace).is_err());
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");

    assert_eq!(export(stream(&batches), &path, &replace).unwrap().done_bytes(), 8);
    assert_eq!(fs::read_to_string(&path).unwrap(), "a,b\n1,x\n");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}

#[test]
fn formulas_stay_text_in_a_spreadsheet_and_numbers_stay_numbers() {
    let csv = "=h,n\n=1+1,-1.5\n\" @x\",2.5\na;=b,3.5\n";
    assert_eq!(text_of(csv, "t.csv", json!({})).unwrap(), csv);
    let safe = text_of(csv, "t.csv", json!({"spreadsheet": true, "delimiter": ";", "decimal": ","})).unwrap();
    assert_eq!(safe, "\u{feff}\"'=h\";n\n\"'=1+1\";-1,5\n\"' @x\";2,5\n\"a;=b\";3,5\n");
}

#[test]
fn names_and_options_choose_the_form() {
    let table = read("t.csv", "a,b\n1,é\n,日\n", json!({})).unwrap();
    for (name, options) in
        [("t.tsv.gz", json!({})), ("t.jsonl.zst", json!({})), ("t.csv", json!({"encoding": "utf-16"}))]
    {
        let file = written(name, std::slice::from_ref(&table.batch), options).unwrap();
        assert_eq!(read(name, file, json!({})).unwrap().batch, table.batch);
    }
    assert_eq!(text_of("a\n1\nNA\n", "t.csv", json!({"header": false})).unwrap(), "1\n\"\"\n");
    assert!(
        text_of("a\n日\n", "t.csv", json!({"encoding": "latin-1"})).unwrap_err().to_string().contains('日')
    );
    assert!(text_of("a\n1\n", "t.docx", json!({})).unwrap_err().to_string().contains("--format"));
}
