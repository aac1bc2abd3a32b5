//! Finding rows by their values in some columns: through an index if there is one, and else by a scan.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow_row::Rows;
use arrow_schema::{DataType, Schema};
use foldhash::HashMap;
use smallvec::SmallVec;

use super::index::{self, Index, IndexKind, canonical, describe, plain_type};
use super::{Row, TableSnapshot, Value, cast};
use crate::error::{Error, Result, listing};
use crate::member::dictionary;
use crate::types;

/// What `get_many` does with a key that the table lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IfMissing {
    /// Fails with [`Error::NoKey`].
    #[default]
    Error,
    /// Leaves it out.
    Ignore,
    /// Gives a row of nulls in its place.
    Null,
}

/// Keys to look for in a table.
pub(super) struct Wanted<'a> {
    table: &'a TableSnapshot,
    names: Vec<&'a str>,
    columns: Vec<usize>,
    /// In the types of the columns' values.
    keys: Vec<ArrayRef>,
}

/// Bytes that are equal exactly when the keys are.
fn comparable(keys: &[ArrayRef]) -> Result<Rows> {
    let plain = |array: &ArrayRef| -> Result<ArrayRef> {
        if !array.data_type().is_floating() {
            return Ok(array.clone());
        }
        let wide = cast::strict_cast(array, &DataType::Float64)?;
        Ok(Arc::new(wide.as_primitive::<Float64Type>().unary::<_, Float64Type>(canonical)))
    };
    dictionary::comparable(&keys.iter().map(plain).collect::<Result<Vec<_>>>()?)
}

impl<'a> Wanted<'a> {
    /// `keys` has an array for each of the columns `by`, or else of the table's key.
    pub fn new(table: &'a TableSnapshot, by: Option<&[&str]>, keys: &[ArrayRef]) -> Result<Wanted<'a>> {
        let columns = table.key_columns(by)?;
        let mut wanted = Wanted { table, names: table.names_of(&columns), columns, keys: Vec::new() };
        table.check_parts(&wanted.columns, keys.len())?;
        if keys.iter().any(|array| array.len() != keys[0].len()) {
            return Err(Error::Invalid(format!(
                "table {:?}: the keys' columns differ in length",
                table.name()
            )));
        }
        wanted.keys = wanted.plain(keys)?;
        Ok(wanted)
    }

    fn plain(&self, arrays: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let plain = |(position, (&column, array)): (usize, (&usize, &ArrayRef))| {
            let field = &self.table.schema().fields()[column];
            let plain = match plain_type(field.data_type()) {
                // A column of nothing but nulls will take the type of these values.
                _ if types::is_untyped(field) => {
                    types::unpacked(&types::declared(self.keys.get(position).unwrap_or(array).data_type()))
                }
                plain => types::unpacked(plain),
            };
            cast::lower(array, &types::retyped(field, plain), &mut []).map_err(|cause| {
                Error::Schema(format!(
                    "table {:?}: the keys can't be compared with column {:?}: {cause}. Cast them.",
                    self.table.name(),
                    field.name()
                ))
            })
        };
        self.columns.iter().zip(arrays).enumerate().map(plain).collect()
    }

    pub fn len(&self) -> usize {
        self.keys[0].len()
    }

    pub fn describe(&self, key: usize) -> String {
        describe(&self.names, &self.keys, key)
    }

    /// The first key that repeats an earlier one.
    pub fn first_repeat(&self) -> Result<Option<usize>> {
        if self.len() < 2 {
            return Ok(None);
        }
        let (rows, mut seen) = (comparable(&self.keys)?, foldhash::HashSet::default());
        seen.reserve(self.len());
        Ok(rows.iter().position(|key| !seen.insert(key.data())))
    }

    /// Each key's position with each row that has it, in that order. A null equals a null.
    pub fn matches(&self) -> Result<Vec<(usize, u64)>> {
        let has_nulls = self.keys.iter().any(|array| array.logical_null_count() > 0);
        let index = Index::for_columns(&self.table.state, &self.columns)?;
        let mut matches = match index.filter(|index| !has_nulls || index.kind == IndexKind::Key) {
            _ if self.len() == 0 || self.table.is_empty() => Vec::new(),
            Some(index) => index.find(self.table, &self.columns, &self.keys)?,
            None => self.scan()?,
        };
        matches.sort_unstable();
        Ok(matches)
    }

    fn scan(&self) -> Result<Vec<(usize, u64)>> {
        let (keys, mut positions) = (comparable(&self.keys)?, HashMap::<_, SmallVec<[usize; 1]>>::default());
        keys.iter()
            .enumerate()
            .for_each(|(position, key)| positions.entry(key.data()).or_default().push(position));
        let (mut scan, mut first_row, mut matches) = (self.table.scan(Some(&self.names), ..)?, 0, Vec::new());
        while let Some(batch) = scan.next_batch()? {
            for (key, row) in comparable(&self.plain(batch.columns())?)?.iter().zip(first_row..) {
                matches
                    .extend(positions.get(key.data()).into_iter().flatten().map(|&position| (position, row)));
            }
            first_row += batch.num_rows() as u64;
        }
        Ok(matches)
    }

    /// The positions of the keys that `matches` lacks.
    pub fn absent(&self, matches: &[(usize, u64)]) -> Vec<u64> {
        let mut is_found = vec![false; self.len()];
        matches.iter().for_each(|&(key, _)| is_found[key] = true);
        (0..).zip(is_found).filter(|pair| !pair.1).map(|pair| pair.0).collect()
    }

    /// An error if there are `absent` keys. `choices` are the other ways to treat them.
    pub fn require_all(&self, absent: &[u64], choices: &str) -> Result<()> {
        let Some(&first) = absent.first() else { return Ok(()) };
        Err(Error::NoKey(format!(
            "table {:?} has no row with {} ({} of the {} keys are missing). Pass missing={choices}.",
            self.table.name(),
            self.describe(first as usize),
            absent.len(),
            self.len()
        )))
    }
}

impl TableSnapshot {
    pub(super) fn names_of(&self, columns: &[usize]) -> Vec<&str> {
        columns.iter().map(|&column| self.schema().field(column).name().as_str()).collect()
    }

    fn key_index(&self) -> Result<Index> {
        Index::key_of(&self.state)?.ok_or_else(|| {
            Error::Invalid(format!(
                "table {:?} has no key. Give it one by creating a unique index, or name the columns to go by.",
                self.name()
            ))
        })
    }

    /// The positions of the columns `by`, or else of those of the table's key, which it must then have.
    pub fn key_columns(&self, by: Option<&[&str]>) -> Result<Vec<usize>> {
        match by {
            Some(names) => index::select(self.name(), &self.state, names),
            None => Ok(self.key_index()?.columns.to_vec()),
        }
    }

    fn check_parts(&self, columns: &[usize], given: usize) -> Result<()> {
        if given == columns.len() {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "table {:?}: a key has a value for each of {}, and {given} were given",
            self.name(),
            listing(self.names_of(columns).iter())
        )))
    }

    fn only_row(&self, columns: &[usize], matches: &[(usize, u64)]) -> Result<Option<Row>> {
        match matches {
            [] => Ok(None),
            [(_, row)] => self.row(*row).map(Some),
            _ => Err(Error::DuplicateKey(format!(
                "table {:?}: {} rows have this value of {}. Use get_many, which gives them all.",
                self.name(),
                matches.len(),
                listing(self.names_of(columns).iter())
            ))),
        }
    }

    /// The row with this key, which is a value for each of the key's columns. A date or time is its count, as
    /// [`Row::get`] gives it. With its pages in the pool, this makes no system call and builds no Arrow array.
    pub fn get(&self, key: &[Value]) -> Result<Option<Row>> {
        let Some(table) = self.after_fork()? else {
            let index = self.key_index()?;
            self.check_parts(&index.columns, key.len())?;
            let matches = index.find_one(self, &index.columns, key).map_err(|error| self.locate(error))?;
            let other_kind = || {
                Error::Schema(format!(
                    "table {:?}: {key:?} can't be compared with the key, {}. Give values of its types.",
                    self.name(),
                    listing(index.names(&self.state).iter())
                ))
            };
            return self.only_row(&index.columns, &matches.ok_or_else(other_kind)?);
        };
        table.get(key)
    }

    /// The row that has these values in the columns `by`, or else in the table's key. `key` is an array of one
    /// value for each column. It is an error if several rows have them.
    pub fn get_by(&self, by: Option<&[&str]>, key: &[ArrayRef]) -> Result<Option<Row>> {
        let table = self.here()?;
        let wanted = Wanted::new(&table, by, key)?;
        table.only_row(&wanted.columns, &wanted.matches().map_err(|error| self.locate(error))?)
    }

    /// The rows that have each of `keys` in the columns `by`, or else in the table's key, in the order asked.
    /// `keys` is an array for each column. Without an index on those, they are found by a scan.
    pub fn get_many(
        &self,
        by: Option<&[&str]>,
        keys: &[ArrayRef],
        columns: Option<&[&str]>,
        missing: IfMissing,
    ) -> Result<Vec<RecordBatch>> {
        let table = self.here()?;
        let wanted = Wanted::new(&table, by, keys)?;
        let matches = wanted.matches().map_err(|error| self.locate(error))?;
        let (absent, rows) = (wanted.absent(&matches), matches.iter().map(|pair| pair.1).collect::<Vec<_>>());
        if missing == IfMissing::Error {
            wanted.require_all(&absent, "\"ignore\" or \"null\"")?;
        }
        if missing != IfMissing::Null {
            return table.take_batches(&rows, columns);
        }
        let mut places: Vec<(u64, Option<u64>)> = absent.into_iter().map(|key| (key, None)).collect();
        places.extend(matches.iter().zip(0..).map(|(&(key, _), place)| (key as u64, Some(place))));
        places.sort();
        let (found, places) =
            (table.take(&rows, columns)?, UInt64Array::from_iter(places.iter().map(|pair| pair.1)));
        let fields =
            found.schema_ref().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let schema =
            Schema::new_with_metadata(fields.collect::<Vec<_>>(), found.schema_ref().metadata.clone());
        let arrays = arrow_select::take::take_arrays(found.columns(), &places, None)?;
        let options = RecordBatchOptions::new().with_row_count(Some(places.len()));
        Ok(vec![RecordBatch::try_new_with_options(Arc::new(schema), arrays, &options)?])
    }
}
