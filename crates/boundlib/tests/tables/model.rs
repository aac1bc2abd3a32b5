//! Random edits on random schemas, against a plain model: each column a vector of printed values.

use std::sync::Arc;

use arrow_array::{Array, RecordBatch, RecordBatchIterator, RecordBatchReader, new_null_array};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Field, FieldRef, Schema};
use boundlib::{Compression, Error, IfExists, Layout, Library, Mismatch, Mode, Table, WriteOptions};
use boundlib_io::sim::SimDisk;
use fastrand::Rng;

use crate::{audit, generate, open};

#[derive(Clone)]
struct Model {
    fields: Vec<FieldRef>,
    columns: Vec<Vec<String>>,
}

fn print(array: &dyn Array) -> Vec<String> {
    let options = FormatOptions::new().with_null("∅");
    let formatter = ArrayFormatter::try_new(array, &options).unwrap();
    (0..array.len()).map(|row| formatter.value(row).to_string()).collect()
}

fn new_field(random: &mut Rng) -> FieldRef {
    Arc::new(Field::new(format!("列{}", random.u32(..)), generate::data_type(random, 0), true))
}

/// A type in which the same values print the same.
fn widened(field: &FieldRef) -> FieldRef {
    use DataType::*;
    let data_type = match field.data_type() {
        Int8 | UInt16 => Int32,
        Int32 => Int64,
        Utf8 => Dictionary(Box::new(Int16), Box::new(Utf8)),
        Dictionary(..) | RunEndEncoded(..) => Utf8,
        FixedSizeBinary(_) => LargeBinary,
        List(item) | FixedSizeList(item, _) => LargeList(widened(item)),
        Struct(fields) => Struct(fields.iter().map(widened).collect()),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

fn batch(random: &mut Rng, fields: &[FieldRef], rows: usize) -> RecordBatch {
    let columns = fields.iter().map(|field| generate::array(random, field, rows)).collect();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).unwrap()
}

fn stream(random: &mut Rng, batch: &RecordBatch) -> impl RecordBatchReader + use<> {
    let cut = random.usize(..=batch.num_rows());
    RecordBatchIterator::new(
        [Ok(batch.slice(0, cut)), Ok(batch.slice(cut, batch.num_rows() - cut))],
        batch.schema(),
    )
}

impl Model {
    fn rows(&self) -> usize {
        self.columns[0].len()
    }

    fn pick(&self, random: &mut Rng) -> Vec<u64> {
        let count = if self.rows() == 0 { 0 } else { [1, 1, 5, 200][random.usize(..4)] };
        (0..count).map(|_| random.u64(..self.rows() as u64)).collect()
    }

    fn expect(&self, batches: &[RecordBatch], rows: &[u64]) {
        for (column, (field, model)) in self.fields.iter().zip(&self.columns).enumerate() {
            assert!(batches.iter().all(|batch| batch.schema_ref().field(column) == field.as_ref()));
            let found: Vec<String> = batches.iter().flat_map(|batch| print(batch.column(column))).collect();
            assert_eq!(found.len(), rows.len());
            for (found, &row) in found.iter().zip(rows) {
                assert_eq!(found, &model[row as usize], "row {row} of {field}");
            }
        }
    }

    fn check_some(&self, random: &mut Rng, table: &Table) {
        assert_eq!(table.len().unwrap(), self.rows() as u64);
        let rows = self.pick(random);
        self.expect(&[table.take(&rows, None).unwrap()], &rows);
        if let Some(&start) = rows.first() {
            let (row, column) = (table.row(start).unwrap(), random.usize(..self.fields.len()));
            assert_eq!(print(&row.array(column).unwrap()), [self.columns[column][start as usize].clone()]);
            self.check_scan(table, start..(start + 100).min(self.rows() as u64));
        }
    }

    fn check_scan(&self, table: &Table, rows: std::ops::Range<u64>) {
        let batches: Vec<_> = table.scan(None, rows.clone()).unwrap().map(Result::unwrap).collect();
        self.expect(&batches, &rows.collect::<Vec<_>>());
    }

    fn edit(&mut self, random: &mut Rng, library: &Library) {
        let table = library.table("t").unwrap();
        match random.u8(..20) {
            0..5 => {
                let rows = [0, 1, 1, 20, 700][random.usize(..5)];
                let more = batch(random, &self.fields, rows);
                if random.u8(..4) == 0 {
                    library.write_batch("part", &more).unwrap();
                    library.copy_member("t", &library.snapshot().unwrap(), "part", IfExists::Append).unwrap();
                } else {
                    assert_eq!(table.append(stream(random, &more)).unwrap(), rows as u64);
                }
                self.columns
                    .iter_mut()
                    .zip(more.columns())
                    .for_each(|(model, array)| model.extend(print(array)));
            }
            5..10 => {
                let rows = self.pick(random);
                let first = random.usize(..self.fields.len());
                let count = if random.bool() { rows.len() } else { 1 };
                let values = batch(random, &self.fields[first..], count);
                table.update(&rows, &values).unwrap();
                for (model, array) in self.columns[first..].iter_mut().zip(values.columns()) {
                    rows.iter()
                        .zip(print(array).iter().cycle())
                        .for_each(|(&row, value)| model[row as usize] = value.clone());
                }
            }
            10..13 => {
                let mut rows = self.pick(random);
                if let [start] = rows[..] {
                    rows = (start..(start + random.u64(1..400)).min(self.rows() as u64)).collect();
                }
                table.delete(&rows).unwrap();
                rows.sort_unstable();
                rows.dedup();
                self.columns
                    .iter_mut()
                    .for_each(|model| rows.iter().rev().for_each(|&row| _ = model.remove(row as usize)));
            }
            13 if self.fields.len() > 1 => {
                let column = random.usize(..self.fields.len());
                table.drop_columns(&[self.fields.remove(column).name()]).unwrap();
                self.columns.remove(column);
            }
            13 | 14 => {
                self.fields.push(new_field(random));
                let extra = batch(random, &self.fields[self.fields.len() - 1..], self.rows());
                table.add_columns(stream(random, &extra)).unwrap();
                self.columns.push(print(extra.column(0)));
            }
            15..18 => {
                let column = random.usize(..self.fields.len());
                self.fields[column] = widened(&self.fields[column]);
                table.cast_columns(&self.fields[column..=column]).unwrap();
            }
            18 => {
                // A union has no null of its own.
                let is_union = |field: &FieldRef| matches!(field.data_type(), DataType::Union(..));
                let absent = self.fields.iter().position(|field| !is_union(field));
                let new = std::iter::repeat_with(|| new_field(random)).find(|field| !is_union(field));
                self.fields.extend(new);
                let data_type = self.fields[self.fields.len() - 1].data_type();
                self.columns.push(print(&new_null_array(data_type, self.rows())));
                let whole = batch(random, &self.fields, 20);
                let mut more = whole.clone();
                absent.map(|column| more.remove_column(column));
                table.append_with(stream(random, &more), Mismatch::Evolve).unwrap();
                for (column, model) in self.columns.iter_mut().enumerate() {
                    let nulls = new_null_array(whole.column(column).data_type(), 20);
                    model.extend(print(if Some(column) == absent { &nulls } else { whole.column(column) }));
                }
            }
            _ => {
                let mut doomed = self.clone();
                let undone = library.transaction(|| {
                    doomed.edit(random, library);
                    doomed.check_some(random, &table);
                    Err::<(), _>(Error::Invalid("undo".into()))
                });
                assert_eq!(undone.unwrap_err().to_string(), "undo");
            }
        }
    }
}

fn run(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let fields: Vec<_> = (0..random.usize(1..5)).map(|_| new_field(random)).collect();
    let layouts = [Layout::Rows, Layout::Columns, Layout::Groups(vec![vec![fields[0].name().clone()]])];
    let mut options = WriteOptions::default();
    options.layout = layouts[random.usize(..3)].clone();
    options.compression = [Compression::None, Compression::Lz4, Compression::Zstd, Compression::Packed]
        [random.usize(..6).min(3)];
    options.page_bytes = [None, Some(4096), Some(16_384)][random.usize(..3)];
    let rows = [0, 50, 1500][random.usize(..3)];
    let first = batch(random, &fields, rows);
    let mut model = Model { fields, columns: first.columns().iter().map(|array| print(array)).collect() };
    let disk = SimDisk::new();
    let mut library = open(&disk, Mode::Append);
    library.write("t", stream(random, &first), &options).unwrap();
    for _ in 0..20 {
        model.edit(random, &library);
        match random.u8(..12) {
            0 => {
                library.close().unwrap();
                library = open(&disk, Mode::Append);
            }
            1 => _ = library.compact(random.bool()).unwrap(),
            2..5 => model.check_some(random, &open(&disk, Mode::Read).table("t").unwrap()),
            _ => model.check_some(random, &library.table("t").unwrap()),
        }
    }
    audit(&library);
    library.close().unwrap();
    let library = open(&disk, Mode::Read);
    model.check_scan(&library.table("t").unwrap(), 0..model.rows() as u64);
    audit(&library);
}

/// `BOUNDLIB_MODEL_SEEDS=100..5000` runs others.
#[test]
fn random_edits_match_the_model_and_every_block_is_accounted_for() {
    for_seeds("0..60", run);
}

pub fn for_seeds(usual: &str, run: fn(u64)) {
    let seeds = std::env::var("BOUNDLIB_MODEL_SEEDS").unwrap_or(usual.into());
    let (first, end) = seeds.split_once("..").unwrap();
    let failed: Vec<u64> = (first.parse().unwrap()..end.parse().unwrap())
        .filter(|&seed| std::panic::catch_unwind(|| run(seed)).is_err())
        .collect();
    assert!(failed.is_empty(), "seeds that failed: {failed:?}");
}
