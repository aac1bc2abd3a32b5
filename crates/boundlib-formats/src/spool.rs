//! A table that waits in a temporary file for its turn.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek};

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, SchemaRef};

use crate::{Error, Result, Table};

/// The error of a temporary file, which must not be blamed on the user's.
pub(crate) fn in_temporary_file(error: io::Error) -> Error {
    Error::io(format!("using a temporary file in {} (TMPDIR)", std::env::temp_dir().display()), error)
}

fn failed(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, source) => in_temporary_file(source),
        other => other.into(),
    }
}

pub(crate) struct Spool {
    schema: SchemaRef,
    writer: StreamWriter<BufWriter<File>>,
}

impl Spool {
    pub(crate) fn new(schema: SchemaRef) -> Result<Self> {
        let file = tempfile::tempfile().map_err(in_temporary_file)?;
        Ok(Self { writer: StreamWriter::try_new_buffered(file, &schema).map_err(failed)?, schema })
    }

    pub(crate) fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        self.writer.write(batch).map_err(failed)
    }

    pub(crate) fn into_table(self) -> Result<Table> {
        let buffered = self.writer.into_inner().map_err(failed)?;
        let mut file = buffered.into_inner().map_err(|error| in_temporary_file(error.into_error()))?;
        file.rewind().map_err(in_temporary_file)?;
        let batches = StreamReader::try_new(BufReader::new(file), None).map_err(failed)?;
        Ok(Table::new(self.schema, batches.map(|batch| batch.map_err(failed))))
    }
}
