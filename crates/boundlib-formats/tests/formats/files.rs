//! Reading and writing files through the public API.

use std::path::{Path, PathBuf};

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use boundlib_formats::{Error, ExportOptions, ImportOptions, Source};
use serde_json::Value;

pub struct Read {
    pub batch: RecordBatch,
    pub notes: Vec<String>,
    pub attempts: usize,
}

impl Read {
    pub fn names(&self) -> Vec<String> {
        self.batch.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    pub fn type_of(&self, column: usize) -> String {
        self.batch.column(column).data_type().to_string()
    }

    pub fn column(&self, column: usize) -> Vec<String> {
        let options = FormatOptions::new().with_null("∅");
        let formatter = ArrayFormatter::try_new(self.batch.column(column), &options).unwrap();
        (0..self.batch.num_rows()).map(|row| formatter.value(row).to_string()).collect()
    }

    pub fn has_note(&self, words: &str) -> bool {
        self.notes.iter().any(|note| note.contains(words))
    }
}

pub fn read_path(path: &Path, options: Value) -> Result<Read, Error> {
    let source = Source::open(path, &serde_json::from_value::<ImportOptions>(options).unwrap())?;
    let (report, mut attempts) = (source.report(), 0);
    let mut tables = source.read(|table| {
        attempts += 1;
        let schema = table.schema();
        let batches = table.collect::<Result<Vec<_>, _>>()?;
        Ok::<_, Error>(arrow_select::concat::concat_batches(&schema, &batches)?)
    })?;
    Ok(Read { batch: tables.remove(0), notes: report.notes(), attempts })
}

pub fn read(name: &str, bytes: impl AsRef<[u8]>, options: Value) -> Result<Read, Error> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join(name), bytes).unwrap();
    read_path(&directory.path().join(name), options)
}

pub fn refusal(name: &str, bytes: impl AsRef<[u8]>, options: Value) -> String {
    read(name, bytes, options).err().expect("the file should be refused").to_string()
}

pub fn stream(batches: &[RecordBatch]) -> impl RecordBatchReader {
    RecordBatchIterator::new(batches.iter().cloned().map(Ok), batches[0].schema())
}

pub fn written(name: &str, batches: &[RecordBatch], options: Value) -> Result<Vec<u8>, Error> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    boundlib_formats::export(
        stream(batches),
        &path,
        &serde_json::from_value::<ExportOptions>(options).unwrap(),
    )?;
    Ok(std::fs::read(path).unwrap())
}

/// The corpus files under `folder` with this extension. None if there is no corpus.
pub fn corpus_files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let default = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/corpus");
    let root = std::env::var_os("BOUNDLIB_CORPUS").map_or_else(default, PathBuf::from).join(folder);
    if !root.is_dir() {
        eprintln!("skipped: no corpus at {}", root.display());
        return Vec::new();
    }
    let (mut pending, mut files) = (vec![root], Vec::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|found| found == extension) {
            files.push(path);
        }
    }
    assert!(!files.is_empty());
    files
}
