mod copybooks;
mod corpus;
mod fields;
mod framing;
mod layouts;
mod loading;
mod way_back;

use arrow_array::RecordBatch;
use boundlib_formats::Error;
use serde_json::Value;

use crate::records_support::{Imported, export, import, temporary};

/// Bytes from hexadecimal digits and 'quoted text', which goes to code page 037.
fn bytes(spec: &str) -> Vec<u8> {
    const RUNS: [(&str, u8); 13] = [
        ("abcdefghi", 0x81),
        ("jklmnopqr", 0x91),
        ("stuvwxyz", 0xA2),
        ("{ABCDEFGHI", 0xC0),
        ("}JKLMNOPQR", 0xD0),
        ("STUVWXYZ", 0xE2),
        ("0123456789", 0xF0),
        (" ", 0x40),
        (".<(+", 0x4B),
        ("$*);", 0x5B),
        ("-/", 0x60),
        (",", 0x6B),
        ("\n", 0x25),
    ];
    let ebcdic = |c: char| RUNS.iter().find_map(|(run, first)| Some(first + run.find(c)? as u8)).unwrap();
    let part = |(index, part): (usize, &str)| -> Vec<u8> {
        if index % 2 == 1 {
            return part.chars().map(ebcdic).collect();
        }
        let digits = part.replace(' ', "");
        (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
    };
    spec.split('\'').enumerate().flat_map(part).collect()
}

fn read_raw(copybook: &[u8], data: &[u8], mut options: Value) -> Result<Imported, Error> {
    let copybook = temporary(copybook);
    options["copybook"] = copybook.path().to_str().into();
    import(temporary(data).path(), options)
}

fn read(copybook: &str, data: &str, options: Value) -> Result<Imported, Error> {
    read_raw(copybook.as_bytes(), &bytes(data), options)
}

fn write(copybook: &str, batch: &RecordBatch, mut options: Value) -> Result<Vec<u8>, Error> {
    let copybook = temporary(copybook.as_bytes());
    options["copybook"] = copybook.path().to_str().into();
    export(batch, options)
}

/// Checks the rows, and that export gives back the bytes.
#[track_caller]
fn check(copybook: &str, data: &str, options: Value, rows: &[&str]) -> Imported {
    let table = read(copybook, data, options.clone()).unwrap();
    assert_eq!(table.rows(), rows, "{copybook}");
    assert_eq!(write(copybook, &table.batch, options).unwrap(), bytes(data), "{copybook}");
    table
}
