//! Outside files as tables of a library.

use std::path::{Path, PathBuf};

use boundlib::arrow_array::{RecordBatchIterator, RecordBatchReader};
use boundlib::arrow_schema::SchemaRef;
use boundlib::{IfExists, IndexKind, Library, MemberKind, WriteOptions};
use boundlib_formats::{ImportOptions, Reject, Source, Table, table_name};
use serde::Serialize;

use crate::own_files::refuse_own_file;
use crate::{Error, Result, atomically, directory, rejects, text_types};

/// How files are to come into a library.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Import {
    /// The member's name. The default is the file's or, where a file holds several tables, each table's own.
    pub name: Option<String>,
    /// How to read the files.
    pub reading: ImportOptions,
    /// How to store the tables.
    pub writing: WriteOptions,
    /// Whether rows are merged by key into a table that exists, whatever `writing` says to do with one.
    pub upserts: bool,
}

/// What an import brought in.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// One entry for each table of each file.
    pub tables: Vec<ImportedTable>,
    /// What was guessed, skipped or left as text, each after its file's name.
    pub notes: Vec<String>,
    /// The records that were set aside.
    pub rejected: usize,
}

/// One table of an imported file.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ImportedTable {
    /// The member that it went to.
    pub name: String,
    /// The rows that the file gave.
    pub rows: u64,
    /// Of those, the ones that an upsert found the keys of. The others were added.
    pub updated: u64,
    /// Its columns.
    pub columns: usize,
}

impl Import {
    /// Imports every table of the files in one transaction. `-` is standard input, and a directory stands for its
    /// files of data.
    pub fn run(&self, library: &Library, paths: &[PathBuf]) -> Result<Imported> {
        let (mut imported, mut files) = (Imported::default(), Vec::new());
        for path in paths {
            if path.is_dir() {
                let (found, note) = directory::data_files(library, path, &self.reading)?;
                files.extend(found);
                imported.notes.extend(note);
            } else {
                files.push(path.clone());
            }
        }
        if self.name.is_some() && files.len() > 1 && !self.adds_rows() {
            return Err(Error::Usage("several files can share a --name only with --append.".into()));
        }
        let reject_file = self.reading.reject.as_deref();
        reject_file.map(|path| refuse_own_file(library, path)).transpose()?;
        let earlier = reject_file.map(rejects::earlier).transpose()?.unwrap_or_default();
        // Only a file's own tables can have other names, and those are checked at the commit.
        let name_of =
            |path: &PathBuf| self.name.clone().or_else(|| table_name(path, self.reading.stated_format()));
        let names: Vec<String> = files.iter().filter_map(name_of).collect();
        let transaction = library.begin_bulk(&Vec::from_iter(names.iter().map(String::as_str)))?;
        transaction.run(|| {
            let mut rejected = Vec::new();
            for path in &files {
                let own = self.file(library, path, &mut imported)?;
                rejected.extend(own.into_iter().map(|reject| (path.display().to_string(), reject)));
            }
            imported.rejected = rejected.len();
            // Before the commit, so that no record is ever in neither place.
            reject_file.map(|path| rejects::write(path, earlier, &rejected)).transpose()
        })?;
        transaction.commit()?;
        Ok(imported)
    }

    /// Whether rows go into tables that may exist, so that several files can fill one.
    fn adds_rows(&self) -> bool {
        self.upserts || matches!(self.writing.if_exists, IfExists::Append)
    }

    /// Returns the records that were set aside.
    fn file(&self, library: &Library, path: &Path, imported: &mut Imported) -> Result<Vec<Reject>> {
        refuse_own_file(library, path)?;
        let source = self.open(library, path)?;
        let (report, earlier) = (source.report(), imported.tables.len());
        let is_text = source.format().is_text();
        source.read(|table| {
            let name = self.member_name(path, &table)?;
            match imported.tables.iter().rposition(|table| table.name == name) {
                Some(index) if index >= earlier => return Err(self.several_tables(path, &name)),
                Some(_) if !self.adds_rows() => {
                    return Err(Error::Usage(format!(
                        "two files would be the member {name:?}. Give --append, or import them one at a time \
                         with --name."
                    )));
                }
                _ => {}
            }
            let schema = table.schema();
            let schema =
                if is_text { text_types::with_guesses_marked(&schema, &self.reading) } else { schema };
            // A savepoint, since a table whose types were guessed wrong is offered again.
            imported.tables.push(atomically(library, || self.store(library, name, schema, table))?);
            Ok(())
        })?;
        let (mut notes, rejects) = (report.notes(), report.rejects());
        if let Some(file) = self.reading.reject.as_ref().filter(|_| !rejects.is_empty()) {
            notes.push(format!("Bad records set aside in {}: {}.", file.display(), rejects.len()));
        }
        imported.notes.extend(notes.iter().map(|note| format!("{}: {note}", path.display())));
        Ok(rejects)
    }

    /// Opens a file so that, on an append, its text is read with the types that the table already has.
    fn open(&self, library: &Library, path: &Path) -> Result<Source> {
        let mut options = self.reading.clone();
        options.like = self.writing.schema.clone().or(options.like);
        if let Some(name) = self.name.clone().or_else(|| table_name(path, self.reading.stated_format()))
            && self.adds_rows()
            && matches!(library.kind(&name)?, Some(MemberKind::Table))
        {
            options.like =
                Some(text_types::to_read_like(&*library.table(&name)?.schema()?, self.writing.mismatch));
        }
        Ok(Source::open(path, &options)?)
    }

    fn member_name(&self, path: &Path, table: &Table) -> Result<String> {
        let name = self
            .name
            .as_deref()
            .or(table.name())
            .map(String::from)
            .or_else(|| table_name(path, self.reading.stated_format()));
        name.ok_or_else(|| Error::Usage("standard input has no name. Give one with --name.".into()))
    }

    fn several_tables(&self, path: &Path, name: &str) -> Error {
        let way_out =
            if self.name.is_some() { "Leave out the name, and each keeps its own" } else { "Split the file" };
        Error::Usage(format!("{} holds several tables for the member {name:?}. {way_out}.", path.display()))
    }

    /// The one place where a file's rows enter the library.
    fn store(
        &self,
        library: &Library,
        name: String,
        schema: SchemaRef,
        table: Table,
    ) -> Result<ImportedTable> {
        let mut rows = 0;
        let columns = schema.fields().len();
        let batches =
            table.inspect(|batch| rows += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64));
        let batches = RecordBatchIterator::new(batches, schema);
        let updated = match self.upserts {
            true => self.upsert(library, &name, batches)?,
            false => library.write(&name, batches, &self.writing).map(|_| 0)?,
        };
        Ok(ImportedTable { name, rows, updated, columns })
    }

    /// Returns the number of rows that were there already.
    fn upsert(&self, library: &Library, name: &str, rows: impl RecordBatchReader) -> Result<u64> {
        let key: Vec<&str> = self.writing.key.iter().map(String::as_str).collect();
        if !library.contains(name)? {
            if key.is_empty() {
                return Err(Error::Usage(format!(
                    "there is no table {name:?} to merge into. Give its name, or a key with which to create it."
                )));
            }
            return Ok(library.write(name, rows, &self.writing).map(|_| 0)?);
        }
        let table = library.table(name)?;
        if !key.is_empty() {
            table.create_index(&key, IndexKind::Key)?;
        }
        Ok(table.upsert(rows)?.updated)
    }
}
