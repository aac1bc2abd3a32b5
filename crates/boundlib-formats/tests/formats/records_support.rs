//! What the SAS and mainframe tests share. Options are given as JSON, as the Python package gives them.

use std::path::{Path, PathBuf};

use arrow_array::{Array, RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use boundlib_formats::{Error, Source, export_to};
use serde_json::Value;

pub fn corpus(folder: &str) -> Option<PathBuf> {
    let usual = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus");
    let path = std::env::var_os("BOUNDLIB_CORPUS").map_or(usual, PathBuf::from).join(folder);
    if !path.is_dir() {
        eprintln!("skipped: there is no test corpus at {}", path.display());
    }
    path.is_dir().then_some(path)
}

#[derive(Debug)]
pub struct Imported {
    pub name: Option<String>,
    pub batch: RecordBatch,
    pub notes: String,
    pub rejects: Vec<boundlib_formats::Reject>,
}

impl Imported {
    /// Its name, its columns' and its rows.
    pub fn spelled(&self) -> String {
        format!("{} {:?} {:?}", self.name.as_ref().unwrap(), self.names(), self.rows())
    }

    /// Each value as text, with `null` for nulls.
    pub fn column(&self, name: &str) -> Vec<String> {
        shown(
            self.batch.column_by_name(name).unwrap_or_else(|| panic!("no column {name}: {:?}", self.names())),
        )
    }

    pub fn names(&self) -> Vec<String> {
        self.batch.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    /// Each row's values, joined by bars.
    pub fn rows(&self) -> Vec<String> {
        let columns: Vec<Vec<String>> = self.batch.columns().iter().map(|array| shown(array)).collect();
        let row =
            |index: usize| columns.iter().map(|column| column[index].as_str()).collect::<Vec<_>>().join("|");
        (0..self.batch.num_rows()).map(row).collect()
    }

    pub fn metadata(&self, column: &str, key: &str) -> String {
        self.batch.schema().field_with_name(column).unwrap().metadata().get(key).cloned().unwrap_or_default()
    }
}

pub fn shown(array: &dyn Array) -> Vec<String> {
    let options = FormatOptions::new().with_null("null");
    let formatter = ArrayFormatter::try_new(array, &options).unwrap();
    (0..array.len()).map(|index| formatter.value(index).to_string()).collect()
}

pub fn import_all(path: &Path, options: Value) -> Result<Vec<Imported>, Error> {
    let source = Source::open(path, &serde_json::from_value(options).unwrap())?;
    let report = source.report();
    source.read(|table| {
        let (name, schema) = (table.name().map(str::to_owned), table.schema());
        let batches: Vec<RecordBatch> = table.collect::<Result<_, _>>()?;
        let batch = arrow_select::concat::concat_batches(&schema, &batches)?;
        Ok(Imported { name, batch, notes: report.notes().join("\n"), rejects: report.rejects() })
    })
}

pub fn import(path: &Path, options: Value) -> Result<Imported, Error> {
    Ok(import_all(path, options)?.remove(0))
}

pub fn temporary(bytes: &[u8]) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    // Through the handle: truncating a file makes ext4 write it out when it is closed.
    std::io::Write::write_all(&mut file, bytes).unwrap();
    file
}

pub fn export(batch: &RecordBatch, options: Value) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let batches = RecordBatchIterator::new([Ok(batch.clone())], batch.schema());
    export_to(batches, &mut bytes, &serde_json::from_value(options).unwrap())?;
    Ok(bytes)
}

#[track_caller]
pub fn assert_says<T: std::fmt::Debug>(result: Result<T, Error>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}

/// A few random edits, most of them to bytes that aren't padding.
pub fn mutate(random: &mut fastrand::Rng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..4) {
        let candidates = [(); 4].map(|()| random.usize(..bytes.len()));
        let at = candidates.into_iter().find(|&at| !matches!(bytes[at], 0 | b' ')).unwrap_or(candidates[0]);
        match random.u8(..16) {
            0 => bytes.truncate(at + 1),
            1 => bytes.insert(at, random.u8(..)),
            2..=4 => bytes[at] = [0, 1, 0x7F, 0x80, 0xFF][random.usize(..5)],
            5..=8 => bytes[at] = bytes[random.usize(..bytes.len())],
            9..=11 => bytes[at] ^= 1 << random.u8(..8),
            _ => bytes[at] = random.u8(..),
        }
    }
    bytes
}
