//! An outside file into a library, for the command and for the Python package.

use std::path::Path;

use boundlib::arrow_array::{RecordBatchIterator, RecordBatchReader};

use boundlib::{IfExists, Library, MemberKind, WriteOptions};
use boundlib_formats::{ImportOptions, Source, table_name};
use serde::Serialize;

use crate::{Error, Result};

/// What an import brought in.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Imported {
    /// One entry for each table of the file.
    pub tables: Vec<ImportedTable>,
    /// What was guessed, skipped or left as text.
    pub notes: Vec<String>,
}

/// One table of an imported file.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ImportedTable {
    /// The member that it went to.
    pub name: String,
    /// The rows that the file gave.
    pub rows: u64,
    /// Its columns.
    pub columns: usize,
}

/// Imports every table of the file at `path`, or of standard input for `-`, in one transaction.
///
/// The member is called `name`, or else after the file. Where a file holds several named tables, each goes
/// by its own name and `name` is refused.
pub fn import_file(
    library: &Library,
    path: &Path,
    name: Option<&str>,
    options: &ImportOptions,
    write: &WriteOptions,
) -> Result<Imported> {
    let source = open_source(library, path, name, options, write)?;
    atomically(library, || import_source(library, source, path, name, write))
}

/// Opens a file so that, on an append, its text is read with the types that the table already has.
fn open_source(
    library: &Library,
    path: &Path,
    name: Option<&str>,
    options: &ImportOptions,
    write: &WriteOptions,
) -> Result<Source> {
    let mut options = options.clone();
    options.like = write.schema.clone().or(options.like);
    if let Some(name) = name.map(String::from).or_else(|| table_name(path))
        && matches!(write.if_exists, IfExists::Append)
        && matches!(library.kind(&name)?, Some(MemberKind::Table))
    {
        options.like = Some(library.table(&name)?.schema()?);
    }
    Ok(Source::open(path, &options)?)
}

fn import_source(
    library: &Library,
    source: Source,
    path: &Path,
    name: Option<&str>,
    write: &WriteOptions,
) -> Result<Imported> {
    let (report, mut taken) = (source.report(), Vec::new());
    let tables = source.read(|table| {
        let member = name.or(table.name()).map(String::from).or_else(|| table_name(path));
        let member =
            member.ok_or_else(|| Error::Usage("standard input has no name. Give one with --name.".into()))?;
        if taken.contains(&member) {
            let way_out =
                if name.is_some() { "Leave out the name, and each keeps its own" } else { "Split the file" };
            return Err(Error::Failed(format!(
                "{} holds several tables for the member {member:?}. {way_out}.",
                path.display()
            )));
        }
        let (schema, mut rows) = (table.schema(), 0);
        let columns = schema.fields().len();
        let batches =
            table.inspect(|batch| rows += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64));
        // A savepoint, since a text file whose types were guessed wrong is offered again.
        atomically(library, || {
            Ok(library.write(&member, RecordBatchIterator::new(batches, schema), write)?)
        })?;
        taken.push(member.clone());
        Ok(ImportedTable { name: member, rows, columns })
    })?;
    Ok(Imported { tables, notes: report.notes() })
}

/// [`Library::transaction`] for work that fails with this crate's error.
pub(crate) fn atomically<T>(library: &Library, work: impl FnOnce() -> Result<T>) -> Result<T> {
    library.transaction(|| work().map_err(|error| boundlib::Error::Source(Box::new(error)))).map_err(
        |error| match error {
            boundlib::Error::Source(source) => {
                source.downcast().map_or_else(|other| boundlib::Error::Source(other).into(), |own| *own)
            }
            other => other.into(),
        },
    )
}
