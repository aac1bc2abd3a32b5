//! A table for each segment, from one pass over the file. The tables wait in temporary files.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::locate::Placed;
use super::read::{File, Pass};
use crate::source::Tables;
use crate::spool::Spool;
use crate::{Error, Result, Table};

/// The place of a row's record in the file, by which a detail finds the header above it.
const RECORD_NUMBER: &str = "RECORD_NUMBER";

pub(super) fn tables(file: &Arc<File>) -> Result<Box<dyn Tables>> {
    if file.layout.segments.field.is_none() {
        return Err(Error::Invalid("--split-segments needs --segment-field and --segment.".into()));
    }
    let tables = match split(file, Pass::new(file, file.findings(1)?)?) {
        Err(Error::Misjudged) => {
            file.report.forget_rejects_after(0);
            split(file, Pass::new(file, file.findings(usize::MAX)?)?)
        }
        tables => tables,
    };
    Ok(Box::new(tables?))
}

/// The table of one or more segments that have the same groups.
struct Share {
    name: String,
    segments: Vec<usize>,
    columns: Vec<usize>,
    schema: SchemaRef,
    spool: Spool,
}

fn split(file: &File, mut pass: Pass) -> Result<VecDeque<Table>> {
    let (wide, leaves) = (pass.schema(), &file.layout.plan.leaves);
    let share = |(name, segments): (String, Vec<usize>)| {
        let applies = |&column: &usize| leaves[pass.outputs()[column].leaf].segments[segments[0]];
        let columns: Vec<usize> = (0..wide.fields().len()).filter(applies).collect();
        let mut number = RECORD_NUMBER.to_owned();
        while wide.fields().find(&number).is_some() {
            number.push('_');
        }
        let fields = columns.iter().map(|&column| wide.field(column).clone());
        let fields: Vec<_> = [Field::new(number, DataType::Int64, true)].into_iter().chain(fields).collect();
        let schema = Arc::new(Schema::new_with_metadata(fields, wide.metadata().clone()));
        Ok(Share { name, segments, columns, spool: Spool::new(schema.clone())?, schema })
    };
    let mut shares = file.layout.segments.by_groups().into_iter().map(share).collect::<Result<Vec<_>>>()?;
    while let Some((rows, records)) = pass.next()? {
        shares.iter_mut().try_for_each(|share| share.take(&rows, &records))?;
    }
    shares.into_iter().map(|share| Ok(share.spool.into_table()?.named(Some(share.name)))).collect()
}

impl Share {
    fn take(&mut self, rows: &RecordBatch, records: &[Placed]) -> Result<()> {
        let is_own: Vec<bool> =
            records.iter().map(|record| self.segments.contains(&record.segment)).collect();
        let numbers: ArrayRef =
            Arc::new(Int64Array::from_iter_values(records.iter().map(|record| record.origin.number as i64)));
        let arrays =
            [numbers].into_iter().chain(self.columns.iter().map(|&column| rows.column(column).clone()));
        let all = RecordBatch::try_new(self.schema.clone(), arrays.collect())?;
        self.spool.push(&arrow_select::filter::filter_record_batch(&all, &BooleanArray::from(is_own))?)
    }
}
