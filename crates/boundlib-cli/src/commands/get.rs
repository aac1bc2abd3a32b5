use std::sync::Arc;

use arrow_cast::{CastOptions, cast_with_options};
use boundlib::IfMissing;
use boundlib::arrow_array::{ArrayRef, BinaryArray, RecordBatchIterator, StringArray};
use boundlib::arrow_schema::{DataType, Field, TimeUnit};

use super::open::LibraryArgs;
use super::show::Printing;
use crate::selection::column_names;
use crate::{Error, Result};

/// Print the rows that have some keys
///
/// A key of several columns is their values with commas between, as in a line of CSV. Bytes and UUIDs are
/// given in hexadecimal.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boundlib get sales.blib orders 42 7
  boundlib get sales.blib prices ACME,2026-01-05 --json
  boundlib get sales.blib orders NY --by state --columns id,total")]
pub(crate) struct Get {
    #[command(flatten)]
    library: LibraryArgs,
    /// The table
    member: String,
    /// The keys
    #[arg(value_name = "KEY", required = true, allow_negative_numbers = true)]
    keys: Vec<String>,
    /// Go by these columns, and not by the table's key
    #[arg(long, value_name = "A,B")]
    by: Vec<String>,
    /// Only these columns, in this order
    #[arg(long, value_name = "A,B")]
    columns: Vec<String>,
    /// Pass over keys that the table lacks, which are otherwise an error
    #[arg(long)]
    ignore_missing: bool,
    #[command(flatten)]
    printing: Printing,
}

impl Get {
    pub(crate) fn run(self) -> Result {
        let table = self.library.read()?.table(&self.member)?.snapshot()?;
        let (by, columns) =
            (column_names(table.schema(), &self.by), column_names(table.schema(), &self.columns));
        let (by, columns) = (unless_empty(&by), unless_empty(&columns));
        let fields = table.key_columns(by.as_deref())?.into_iter().map(|column| table.schema().field(column));
        let keys = self.parse(&fields.collect::<Vec<_>>())?;
        let missing = if self.ignore_missing { IfMissing::Ignore } else { IfMissing::Error };
        let batches =
            table.get_many(by.as_deref(), &keys, columns.as_deref(), missing).map_err(
                |error| match error {
                    boundlib::Error::NoKey(cause) => {
                        Error::Failed(format!("{cause}\nThe flag for that is --ignore-missing."))
                    }
                    other => other.into(),
                },
            )?;
        let schema = batches.first().map_or_else(|| table.schema().clone(), |batch| batch.schema());
        self.printing.print(RecordBatchIterator::new(batches.into_iter().map(Ok), schema))
    }

    /// An array for each of the key's columns.
    fn parse(&self, fields: &[&Field]) -> Result<Vec<ArrayRef>> {
        let split = |key: &String| {
            let mut line =
                csv::ReaderBuilder::new().has_headers(false).from_reader(key.as_bytes()).into_records();
            let parts = match fields {
                [_] => Some(vec![key.clone()]),
                _ => line.next().and_then(|record| Some(record.ok()?.iter().map(String::from).collect())),
            };
            parts.filter(|parts| parts.len() == fields.len()).ok_or_else(|| {
                let names: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
                Error::usage(format!("{key:?} is not a whole key. Give it as {}.", names.join(",")))
            })
        };
        let keys: Vec<Vec<String>> = self.keys.iter().map(split).collect::<Result<_>>()?;
        let column = |(position, field): (usize, &&Field)| {
            let texts = StringArray::from_iter_values(keys.iter().map(|key| &key[position]));
            values(&texts, field.data_type()).map_err(|cause| {
                Error::usage(format!("a key doesn't suit the column {:?}: {cause}", field.name()))
            })
        };
        fields.iter().enumerate().map(column).collect()
    }
}

fn unless_empty(names: &[String]) -> Option<Vec<&str>> {
    (!names.is_empty()).then(|| names.iter().map(String::as_str).collect())
}

/// Decimals and times are read more finely than their column, so that the library refuses what would be rounded.
fn values(texts: &StringArray, column: &DataType) -> Result<ArrayRef, String> {
    use DataType::*;
    const DECIMAL_DIGITS_MAX: u8 = 76;
    let finer = match column {
        Dictionary(_, plain) => return values(texts, plain),
        RunEndEncoded(_, plain) => return values(texts, plain.data_type()),
        Binary | LargeBinary | FixedSizeBinary(_) => {
            let bytes = texts.iter().flatten().map(|text| hex::decode(text.replace('-', "")).map(Some));
            return Ok(Arc::new(
                bytes.collect::<Result<BinaryArray, _>>().map_err(|cause| cause.to_string())?,
            ));
        }
        Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale) => {
            Decimal256(DECIMAL_DIGITS_MAX, scale + (DECIMAL_DIGITS_MAX - digits) as i8 / 2)
        }
        Timestamp(TimeUnit::Second | TimeUnit::Millisecond, zone) => {
            Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        Date32 | Date64 => Timestamp(TimeUnit::Microsecond, None),
        Time32(_) | Time64(_) => Time64(TimeUnit::Nanosecond),
        other => other.clone(),
    };
    cast_with_options(texts, &finer, &CastOptions { safe: false, ..CastOptions::default() })
        .map_err(|cause| cause.to_string())
}
