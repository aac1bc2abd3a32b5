//! `--columns`, `--rows` and `--where`.

use std::ops::Range;
use std::str::FromStr;

use boundlib::arrow_array::{RecordBatchIterator, RecordBatchReader};
use boundlib::arrow_schema::{ArrowError, Schema};
use boundlib::{Filter, Matches, TableSnapshot};

use crate::output::counted;
use crate::{Error, Result};

#[derive(clap::Args)]
pub(crate) struct Selection {
    /// Only these columns, in this order
    #[arg(long, value_name = "A,B")]
    pub(crate) columns: Vec<String>,
    /// Only these rows, counted from 0: 10:20 leaves out 20, and -5: is the last five
    #[arg(long, value_name = "5,10:20", value_delimiter = ',', allow_hyphen_values = true)]
    pub(crate) rows: Vec<Rows>,
    #[command(flatten)]
    pub(crate) condition: Where,
}

#[derive(clap::Args)]
pub(crate) struct Where {
    /// Only the rows of which this SQL is true, such as "total < 0 and state in ('NY', 'NJ')"
    #[arg(long = "where", value_name = "TEXT", allow_hyphen_values = true)]
    pub(crate) text: Option<String>,
}

impl Where {
    pub(crate) fn on(&self, table: &TableSnapshot) -> Result<Matches> {
        let filter = self.text.as_deref().map_or(Ok(Filter::Constant(Some(true))), str::parse)?;
        Ok(table.matching(&filter)?)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Rows {
    One(i64),
    Slice(i64, i64),
}

impl FromStr for Rows {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bound =
            |text: &str, default| if text.trim().is_empty() { Ok(default) } else { text.trim().parse() };
        let rows = match text.split_once(':') {
            None => text.trim().parse().map(Self::One),
            Some((start, stop)) => {
                bound(start, 0).and_then(|start| Ok(Self::Slice(start, bound(stop, i64::MAX)?)))
            }
        };
        rows.map_err(|_| "give row numbers and ranges, as in 5,10:20")
    }
}

impl Rows {
    fn within(self, length: u64, member: &str) -> Result<Range<u64>> {
        let position =
            |row: i64| if row < 0 { length.checked_add_signed(row) } else { Some(row.unsigned_abs()) };
        let clamped = |row| position(row).unwrap_or(0).min(length);
        match self {
            Self::Slice(start, stop) => Ok(clamped(start)..clamped(stop).max(clamped(start))),
            Self::One(row) => {
                position(row).filter(|&row| row < length).map(|row| row..row + 1).ok_or_else(|| {
                    Error::Failed(format!(
                        "{member:?} has no row {row}: it has {}, counted from 0.",
                        counted(length, "row")
                    ))
                })
            }
        }
    }
}

/// The names in some lists with commas between them. A name may itself hold a comma.
pub(crate) fn column_names(schema: &Schema, lists: &[String]) -> Vec<String> {
    let split = |given: &String| match schema.index_of(given) {
        Ok(_) => vec![given.clone()],
        Err(_) => given.split(',').map(String::from).collect(),
    };
    lists.iter().flat_map(split).collect()
}

impl Selection {
    /// The rows chosen, with no more than `default_rows` unless `--rows` says so, and the most that they can be.
    pub(crate) fn read(
        &self,
        table: &TableSnapshot,
        member: &str,
        default_rows: u64,
    ) -> Result<(impl RecordBatchReader + use<>, u64)> {
        let mut ranges =
            self.rows.iter().map(|rows| rows.within(table.len(), member)).collect::<Result<Vec<_>>>()?;
        if ranges.is_empty() {
            ranges.push(
                0..if self.condition.text.is_some() { table.len() } else { default_rows.min(table.len()) },
            );
        }
        let count = ranges.iter().map(|range| range.end - range.start).sum();
        let columns = column_names(table.schema(), &self.columns);
        let (matches, mut room) =
            (self.condition.on(table)?, if self.rows.is_empty() { default_rows } else { u64::MAX });
        let scan = move |range: Range<u64>| {
            let names: Vec<&str> = columns.iter().map(String::as_str).collect();
            matches.scan((!names.is_empty()).then_some(&names[..]), range)
        };
        let schema = scan(0..0)?.schema();
        let batches = ranges.into_iter().flat_map(move |range| {
            let (batches, failure) = match scan(range) {
                Ok(batches) => (Some(batches), None),
                Err(error) => (None, Some(Err(ArrowError::ExternalError(Box::new(error))))),
            };
            batches.into_iter().flatten().chain(failure)
        });
        let mut batches = batches;
        let limited = std::iter::from_fn(move || {
            let batch = if room == 0 { None } else { batches.next() }?;
            Some(batch.map(|batch| {
                let rows = room.min(batch.num_rows() as u64);
                room -= rows;
                batch.slice(0, rows as usize)
            }))
        });
        Ok((RecordBatchIterator::new(limited, schema), count))
    }
}
