//! Comparing two tables or files, by key or by position, in bounded memory.

mod pairing;
mod report;
mod values;

use std::path::{Path, PathBuf};

use boundlib::arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use boundlib::arrow_schema::{Metadata, SchemaRef};
use boundlib::{Library, TableSnapshot, WorkOptions, WriteOptions};
use boundlib_formats::{ImportOptions, Source};

pub use report::{ColumnDifference, Comparison, LoneRow, ValueDifference};

use crate::plain::{plain_type, text_of};
use crate::{Error, Result};
use pairing::Keys;

const DEFAULT_MEMORY_BYTES: u64 = 128 << 20;

/// Pairing takes some 100 bytes for a row of each side, and gets about half as much memory as is allowed.
const MEMORY_BYTES_PER_KEY: u64 = 256;

/// Rows that were paired by key are read and compared about this much at a time.
const PAIRS_BYTES: usize = 32 << 20;
const PAIRS_MAX: usize = 1 << 16;

const LEFT: usize = 0;
const RIGHT: usize = 1;

/// One of the two things to compare.
#[derive(Clone)]
pub enum Side {
    /// A table of a library.
    Table(TableSnapshot),
    /// A file of one table, in any format that can be imported.
    File(PathBuf),
}

/// How to compare.
#[derive(Clone)]
#[non_exhaustive]
pub struct Compare {
    /// The columns by which rows are paired. With none, they are paired by position. Rows that share a key are
    /// paired in their order.
    pub key: Vec<String>,
    /// Numbers that differ by no more than this are equal.
    pub tolerance: f64,
    /// How many rows and values of each kind to list. All are counted.
    pub listed_max: usize,
    /// Files, and the keys of large tables, are held in this much memory, and beyond it in temporary files.
    pub memory_bytes: u64,
    /// How to read files.
    pub reading: ImportOptions,
}

impl Default for Compare {
    fn default() -> Self {
        Compare {
            key: Vec::new(),
            tolerance: 0.0,
            listed_max: 20,
            memory_bytes: DEFAULT_MEMORY_BYTES,
            reading: ImportOptions::default(),
        }
    }
}

/// A side, ready to read.
struct Loaded {
    table: TableSnapshot,
    /// Delimited text and JSON have no place for labels.
    has_labels: bool,
}

impl Compare {
    /// Finds all that differs. The order of the columns, and how values are stored, are no differences.
    pub fn run(&self, left: &Side, right: &Side) -> Result<Comparison> {
        if self.tolerance.is_nan() || self.tolerance < 0.0 {
            return Err(Error::Usage(format!("the tolerance must be zero or more, not {}.", self.tolerance)));
        }
        let mut options = WorkOptions::default();
        options.memory_bytes = Some(self.memory_bytes);
        let (scratch, mut report) = (Library::work(&options)?, Comparison::default());
        let [left, right] = self.load_both(&scratch, [left, right], &mut report.notes)?;
        let shared = compare_columns(&left, &right, &mut report)?;
        let columns: Vec<&str> = shared.iter().map(String::as_str).collect();
        let position = |name: &String| {
            let lacking = || {
                format!("the key {name:?} is not a column of both sides. Those are: {}.", shared.join(", "))
            };
            shared.iter().position(|shared| shared == name).ok_or_else(|| Error::Usage(lacking()))
        };
        let key = self.key.iter().map(position).collect::<Result<_>>()?;
        let (tables, counts) = ([left.table, right.table], vec![0; columns.len()]);
        let mut rows = Rows { options: self, tables, columns, key, counts, report, pairs_max: PAIRS_MAX };
        rows.compare(&scratch)?;
        Ok(rows.finish())
    }

    /// A side that has types of its own is loaded first, so that text can be read with them.
    fn load_both(
        &self,
        scratch: &Library,
        sides: [&Side; 2],
        notes: &mut Vec<String>,
    ) -> Result<[Loaded; 2]> {
        let mut load = |side: usize, like: Option<&Loaded>| match sides[side] {
            Side::Table(table) => Ok(Loaded { table: table.clone(), has_labels: true }),
            Side::File(path) => {
                let like = like.filter(|other| other.has_labels).map(|other| other.table.schema().clone());
                let typed = like.and_then(|like| self.load(scratch, side, path, Some(like), notes).ok());
                // Text that doesn't fit those types is a difference, and no error.
                typed.map_or_else(|| self.load(scratch, side, path, None, notes), Ok)
            }
        };
        if matches!(sides[LEFT], Side::File(path) if Source::open(path, &self.reading)?.format().is_text()) {
            let right = load(RIGHT, None)?;
            return Ok([load(LEFT, Some(&right))?, right]);
        }
        let left = load(LEFT, None)?;
        let right = load(RIGHT, Some(&left))?;
        Ok([left, right])
    }

    fn load(
        &self,
        scratch: &Library,
        side: usize,
        path: &Path,
        like: Option<SchemaRef>,
        notes: &mut Vec<String>,
    ) -> Result<Loaded> {
        let mut options = self.reading.clone();
        options.like = like;
        let source = Source::open(path, &options)?;
        let (has_labels, read, mut loaded) = (!source.format().is_text(), source.report(), None);
        let several =
            || format!("{} must hold just one table. Import it, and compare a member.", path.display());
        source.read(|table| {
            if loaded.is_some() {
                return Err(Error::Usage(several()));
            }
            let (schema, name) = (table.schema(), ["left", "right"][side]);
            let written =
                scratch.write(name, RecordBatchIterator::new(table, schema), &WriteOptions::default())?;
            loaded = Some(written.snapshot()?);
            Ok(())
        })?;
        notes.extend(read.notes().iter().map(|note| format!("{}: {note}", path.display())));
        Ok(Loaded { table: loaded.ok_or_else(|| Error::Usage(several()))?, has_labels })
    }
}

/// Notes how the columns differ, and returns those of both sides.
fn compare_columns(left: &Loaded, right: &Loaded, report: &mut Comparison) -> Result<Vec<String>> {
    let (ours, theirs) = (left.table.schema(), right.table.schema());
    let mut compare_labels = |column: Option<&String>, a: &Metadata, b: &Metadata| {
        let [a, b] = [a, b].map(|metadata| metadata.get("label").filter(|label| !label.is_empty()).cloned());
        if a != b && left.has_labels && right.has_labels {
            report.labels.push(ColumnDifference { column: column.cloned(), left: a, right: b });
        }
    };
    compare_labels(None, &ours.metadata, &theirs.metadata);
    let mut others: std::collections::HashMap<_, _> =
        theirs.fields().iter().map(|field| (field.name(), field)).collect();
    let mut shared = Vec::new();
    for field in ours.fields() {
        let Some(other) = others.remove(field.name()) else {
            report.columns_only_left.push(field.name().clone());
            continue;
        };
        compare_labels(Some(field.name()), field.metadata(), other.metadata());
        if plain_type(field.data_type()) != plain_type(other.data_type()) {
            let [left, right] = [field, other].map(|field| Some(field.data_type().to_string()));
            report.types.push(ColumnDifference { column: Some(field.name().clone()), left, right });
        }
        shared.push(field.name().clone());
    }
    let unpaired = theirs.fields().iter().map(|field| field.name()).filter(|name| others.contains_key(name));
    report.columns_only_right.extend(unpaired.cloned());
    Ok(shared)
}

/// The comparison of the rows, under way.
struct Rows<'a> {
    options: &'a Compare,
    tables: [TableSnapshot; 2],
    /// Those of both sides. Every batch here has just these.
    columns: Vec<&'a str>,
    key: Vec<usize>,
    /// The values that differ, in each column.
    counts: Vec<u64>,
    report: Comparison,
    pairs_max: usize,
}

impl Rows<'_> {
    fn compare(&mut self, scratch: &Library) -> Result<()> {
        let names: Vec<&str> = self.key.iter().map(|&column| self.columns[column]).collect();
        let keys = (!names.is_empty()).then(|| Keys::new(&self.tables, &names)).transpose()?;
        let start = self.compare_in_step(keys.as_ref())?;
        let (Some(keys), false) = (keys, self.tables.iter().any(|table| table.len() == start)) else {
            for side in [LEFT, RIGHT] {
                let rest = start..self.tables[side].len();
                self.add_lone_rows(side, rest.end - rest.start, rest)?;
            }
            return Ok(());
        };
        let (tables, part_rows) =
            (self.tables.clone(), (self.options.memory_bytes / MEMORY_BYTES_PER_KEY).max(1));
        pairing::pair((scratch, part_rows), &keys, (&tables, &names), start, &mut |paired| {
            for (side, lone) in paired.lone.into_iter().enumerate() {
                self.add_lone_rows(side, lone.len() as u64, lone.into_iter())?;
            }
            let [left, right] = paired.rows.each_ref().map(|rows| rows.chunks(self.pairs_max));
            left.zip(right).try_for_each(|(left, right)| {
                let take = |side: usize, rows| self.tables[side].take(rows, Some(&self.columns));
                self.compare_values(&[take(LEFT, left)?, take(RIGHT, right)?], |at| [left[at], right[at]])
            })
        })
    }

    /// Compares row with row for as long as their keys agree, which they often do to the end, and says how far.
    fn compare_in_step(&mut self, keys: Option<&Keys>) -> Result<u64> {
        let scan = |side: usize| self.tables[side].scan(Some(&self.columns), ..);
        let mut scans = [scan(LEFT)?, scan(RIGHT)?];
        let (mut held, mut start) = (scans.each_ref().map(|scan| RecordBatch::new_empty(scan.schema())), 0);
        loop {
            for (scan, batch) in scans.iter_mut().zip(&mut held).filter(|(_, batch)| batch.num_rows() == 0) {
                let Some(next) = scan.next_batch()? else { return Ok(start) };
                let size_bytes =
                    next.columns().iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0));
                let row_bytes = size_bytes.sum::<usize>() / next.num_rows().max(1);
                self.pairs_max = self.pairs_max.min(PAIRS_BYTES / row_bytes.max(1)).max(1);
                *batch = next;
            }
            let rows = held[LEFT].num_rows().min(held[RIGHT].num_rows());
            let agreed = match keys {
                Some(keys) => {
                    let [left, right] =
                        held.each_ref().map(|batch| keys.of(&batch.slice(0, rows).project(&self.key)?));
                    left?.iter().zip(&right?).take_while(|(a, b)| a == b).count()
                }
                None => rows,
            };
            self.compare_values(&held.each_ref().map(|batch| batch.slice(0, agreed)), |at| {
                [start + at as u64; 2]
            })?;
            start += agreed as u64;
            if agreed < rows {
                return Ok(start);
            }
            held = held.map(|batch| batch.slice(rows, batch.num_rows() - rows));
        }
    }

    /// `numbers` gives the row numbers of each pair, which ascend on the left.
    fn compare_values(
        &mut self,
        batches: &[RecordBatch; 2],
        numbers: impl Fn(usize) -> [u64; 2],
    ) -> Result<()> {
        let (rows, listed_max) = (batches[LEFT].num_rows(), self.options.listed_max);
        let (mut differs, mut first) = (vec![false; rows], Vec::new());
        for (column, count) in self.counts.iter_mut().enumerate() {
            let [left, right] = batches.each_ref().map(|batch| batch.column(column));
            let differing = values::differing(left, right, self.options.tolerance)?;
            *count += differing.len() as u64;
            differing.iter().for_each(|&at| differs[at] = true);
            first.extend(differing.into_iter().take(listed_max).map(|at| (at, column)));
        }
        self.report.paired_rows += rows as u64;
        self.report.differing_rows += differs.iter().filter(|&&differs| differs).count() as u64;
        first.sort_unstable();
        for (at, column) in first.into_iter().take(listed_max) {
            let ([left_row, right_row], key) = (numbers(at), self.key_of(&batches[LEFT], at)?);
            let (left, right) =
                (text_of(batches[LEFT].column(column), at)?, text_of(batches[RIGHT].column(column), at)?);
            let column = self.columns[column].to_owned();
            self.report.first_differences.push(ValueDifference {
                left_row,
                right_row,
                key,
                column,
                left,
                right,
            });
        }
        self.report.first_differences.sort_by_key(|difference| difference.left_row);
        self.report.first_differences.truncate(listed_max);
        Ok(())
    }

    fn key_of(&self, batch: &RecordBatch, at: usize) -> Result<Vec<Option<String>>> {
        self.key.iter().map(|&column| Ok(text_of(batch.column(column), at)?)).collect()
    }

    /// `rows` ascend.
    fn add_lone_rows(&mut self, side: usize, count: u64, rows: impl Iterator<Item = u64>) -> Result<()> {
        let rows: Vec<u64> = rows.take(self.options.listed_max).collect();
        let batch = self.tables[side].take(&rows, Some(&self.columns))?;
        let lone =
            rows.iter().enumerate().map(|(at, &row)| Ok(LoneRow { row, key: self.key_of(&batch, at)? }));
        let (lone, report) = (lone.collect::<Result<Vec<_>>>()?, &mut self.report);
        let (total, first) = match side {
            LEFT => (&mut report.rows_only_left, &mut report.first_only_left),
            _ => (&mut report.rows_only_right, &mut report.first_only_right),
        };
        *total += count;
        first.extend(lone);
        first.sort_by_key(|lone| lone.row);
        first.truncate(self.options.listed_max);
        Ok(())
    }

    fn finish(self) -> Comparison {
        let counts = self.columns.iter().map(|&name| name.to_owned()).zip(self.counts);
        let mut report = self.report;
        report.differing_values = counts.filter(|(_, count)| *count > 0).collect();
        (report.left_rows, report.right_rows) = (self.tables[LEFT].len(), self.tables[RIGHT].len());
        report.equal = report.differing_rows + report.rows_only_left + report.rows_only_right == 0
            && report.columns_only_left.len() + report.columns_only_right.len() == 0
            && report.types.len() + report.labels.len() == 0;
        report
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use boundlib::arrow_array::{ArrayRef, Int64Array};

    use super::*;

    #[test]
    fn more_keys_than_fit_in_memory_are_paired_in_parts() {
        let work = Library::work(&WorkOptions::default()).unwrap();
        let side = |name, keys: Vec<i64>, changed: &[i64]| {
            let values = Int64Array::from_iter_values(keys.iter().map(|key| changed.contains(key).into()));
            let columns = [("k", Arc::new(Int64Array::from(keys)) as ArrayRef), ("v", Arc::new(values))];
            Side::Table(
                work.write_batch(name, &RecordBatch::try_from_iter(columns).unwrap())
                    .unwrap()
                    .snapshot()
                    .unwrap(),
            )
        };
        let (left, right) =
            (side("a", (0..5000).collect(), &[]), side("b", (3..5001).rev().collect(), &[9, 700, 4000]));
        let compare =
            Compare { key: vec!["k".into()], listed_max: 2, memory_bytes: 128 << 10, ..Compare::default() };
        let found = compare.run(&left, &right).unwrap();
        assert_eq!(
            (found.paired_rows, found.differing_rows, found.rows_only_left, found.rows_only_right),
            (4997, 3, 3, 1)
        );
        assert_eq!(Vec::from_iter(found.first_only_left.iter().map(|lone| lone.row)), [0, 1]);
        let pairs = found.first_differences.iter().map(|each| (each.left_row, each.right_row));
        assert_eq!(Vec::from_iter(pairs), [(9, 4991), (700, 4300)]);
    }
}
