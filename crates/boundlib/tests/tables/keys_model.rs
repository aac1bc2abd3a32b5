//! Random changes to a table with a key and a second index, against a list of its rows.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int64Type};
use arrow_array::*;
use boundlib::{Error, IfExists, IfMissing, IndexKind, Layout, Library, Mode, Table, WriteOptions};
use boundlib_io::sim::SimDisk;
use fastrand::Rng;

use crate::{audit, open};

/// How a number becomes a key.
#[derive(Clone, Copy, Debug)]
enum Form {
    Integer,
    Float,
    Decimal,
    /// So long that a few hundred make a tall tree.
    Text,
    Pair,
}

/// The numbers behind a row's key, and its value.
type Row = (i64, i64);

struct Model {
    form: Form,
    rows: Vec<Row>,
    next_key: i64,
}

/// The indexed column that repeats, which follows from the value. It has nulls, and more categories than its codes
/// can number at first.
fn group(value: i64) -> Option<String> {
    (value % 7 != 0).then(|| format!("g{}", value % 200))
}

impl Form {
    fn columns(self, keys: impl Iterator<Item = i64> + Clone) -> Vec<(&'static str, ArrayRef)> {
        let text = |key: i64| format!("{key:08}{}", "x".repeat(600));
        let first: ArrayRef = match self {
            Form::Integer => Arc::new(Int64Array::from_iter_values(keys.clone())),
            Form::Float => Arc::new(Float64Array::from_iter_values(keys.clone().map(|key| key as f64 / 8.0))),
            Form::Decimal => Arc::new(Decimal128Array::from_iter_values(keys.clone().map(i128::from))),
            Form::Text => Arc::new(StringArray::from_iter_values(keys.clone().map(text))),
            Form::Pair => Arc::new(Int32Array::from_iter_values(keys.clone().map(|key| (key >> 4) as i32))),
        };
        let second = BinaryArray::from_iter_values(keys.map(|key| vec![0; key as usize % 16]));
        let second = matches!(self, Form::Pair).then(|| ("l", Arc::new(second) as ArrayRef));
        [("k", first)].into_iter().chain(second).collect()
    }

    fn batch(self, rows: &[Row]) -> RecordBatch {
        let mut columns = self.columns(rows.iter().map(|row| row.0));
        columns.push(("value", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1)))));
        columns.push(("group", Arc::new(StringArray::from_iter(rows.iter().map(|row| group(row.1))))));
        RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, array)| (name, array, true)))
            .unwrap()
    }
}

fn stream(batch: RecordBatch) -> impl RecordBatchReader {
    let schema = batch.schema();
    RecordBatchIterator::new([Ok(batch)], schema)
}

fn values(batches: &[RecordBatch]) -> Vec<Option<i64>> {
    batches.iter().flat_map(|batch| batch["value"].as_primitive::<Int64Type>().iter()).collect()
}

impl Model {
    /// Rows with keys that the table lacks: after all others and in order, or anywhere.
    fn new_rows(&mut self, random: &mut Rng, count: usize) -> Vec<Row> {
        let (mut used, is_ordered): (HashSet<i64>, _) =
            (self.rows.iter().map(|row| row.0).collect(), random.bool());
        let mut rows = Vec::new();
        while rows.len() < count {
            self.next_key += random.i64(1..50);
            let key = if is_ordered { self.next_key } else { random.i64(0..self.next_key) };
            rows.extend(used.insert(key).then(|| (key, random.i64(0..1 << 20))));
        }
        rows
    }

    /// Distinct rows.
    fn pick(&self, random: &mut Rng) -> Vec<u64> {
        let count = [1, 2, 30, 300][random.usize(..4)].min(self.rows.len());
        let mut rows: Vec<u64> = (0..count).map(|_| random.u64(..self.rows.len() as u64)).collect();
        rows.sort_unstable();
        rows.dedup();
        random.shuffle(&mut rows);
        rows
    }

    fn edit(&mut self, random: &mut Rng, library: &Library) {
        let (table, form, picked) = (library.table("t").unwrap(), self.form, self.pick(random));
        let count = [1, 1, 20, 400][random.usize(..4)];
        match random.u8(..9) {
            0 | 1 => {
                let more = self.new_rows(random, count);
                if random.bool() {
                    table.append_batch(&form.batch(&more)).unwrap();
                } else {
                    library.write_batch("part", &form.batch(&more)).unwrap();
                    library.copy_member("t", &library.snapshot().unwrap(), "part", IfExists::Append).unwrap();
                }
                self.rows.extend(more);
            }
            2 => {
                // The rows pass their keys round, and one gets a new key.
                let mut new: Vec<Row> = picked.iter().skip(1).map(|&row| self.rows[row as usize]).collect();
                new.extend(self.new_rows(random, picked.len().min(1)));
                table.update(&picked, &form.batch(&new)).unwrap();
                picked.iter().zip(new).for_each(|(&row, new)| self.rows[row as usize] = new);
            }
            3 | 4 => {
                let mut changes = self.new_rows(random, count);
                let added = changes.clone();
                for &row in &picked {
                    self.rows[row as usize].1 = random.i64(0..1 << 20);
                    changes.push(self.rows[row as usize]);
                }
                let counts = table.upsert(stream(form.batch(&changes))).unwrap();
                assert_eq!((counts.updated, counts.appended), (picked.len() as u64, count as u64));
                self.rows.extend(added);
            }
            5 => {
                table.delete(&picked).unwrap();
                let (picked, mut row): (HashSet<u64>, _) = (picked.into_iter().collect(), 0..);
                self.rows.retain(|_| !picked.contains(&row.next().unwrap()));
            }
            6 => {
                let start = random.usize(..=self.rows.len()).saturating_sub(count);
                let end = if random.u8(..8) == 0 {
                    self.rows.len()
                } else {
                    self.rows.len().min(start + 3 * count)
                };
                table.delete_range(start as u64..end as u64).unwrap();
                self.rows.drain(start..end);
            }
            _ if picked.len() > 1 => {
                let mut more = self.new_rows(random, count);
                more.push(self.rows[picked[0] as usize]);
                let refused = match random.bool() {
                    true => table.append_batch(&form.batch(&more)).map(drop),
                    false => table.update(&picked[1..2], &form.batch(&more[count..])),
                };
                assert!(matches!(refused, Err(Error::DuplicateKey(_))), "{refused:?}");
            }
            _ => {}
        }
    }

    fn check(&self, random: &mut Rng, table: &Table) {
        let (table, by_key): (_, HashMap<i64, i64>) =
            (table.snapshot().unwrap(), self.rows.iter().copied().collect());
        assert_eq!(table.len(), self.rows.len() as u64);
        let keys = self.pick(random).into_iter().map(|row| self.rows[row as usize].0);
        let keys: Vec<i64> = keys.flat_map(|key| [key, key + 1]).chain([0, self.next_key]).collect();
        let arrays: Vec<_> = self.form.columns(keys.iter().copied()).into_iter().map(|pair| pair.1).collect();
        let found = table.get_many(None, &arrays, Some(&["value"]), IfMissing::Null).unwrap();
        assert_eq!(values(&found), keys.iter().map(|key| by_key.get(key).copied()).collect::<Vec<_>>());

        let wanted = group(random.i64(0..1000) * 7 + 1);
        let array: ArrayRef = Arc::new(StringArray::from(vec![wanted.clone()]));
        let found = table.get_many(Some(&["group"]), &[array], None, IfMissing::Ignore).unwrap();
        let expected = self.rows.iter().filter(|row| group(row.1) == wanted).map(|row| Some(row.1));
        assert_eq!(values(&found), expected.collect::<Vec<_>>());
    }
}

fn run(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let form = [Form::Integer, Form::Text, Form::Pair, Form::Decimal, Form::Float][seed as usize % 5];
    let mut model = Model { form, rows: Vec::new(), next_key: 0 };
    let count = if matches!(form, Form::Text) { 500 } else { [0, 300, 3000][random.usize(..3)] };
    model.rows = model.new_rows(random, count);
    let mut options = WriteOptions::default();
    options.key = form.columns(0..0).iter().map(|column| column.0.to_owned()).collect();
    options.layout = if random.bool() { Layout::Rows } else { Layout::Columns };
    let first = form.batch(&model.rows);
    let categories = DictionaryArray::<Int8Type>::from_iter([""; 0]).data_type().clone();
    let mut fields = first.schema().fields().to_vec();
    fields.pop();
    fields.push(Arc::new(arrow_schema::Field::new("group", categories, true)));
    options.schema = random.bool().then(|| Arc::new(arrow_schema::Schema::new(fields)));

    let disk = SimDisk::new();
    let mut library = open(&disk, Mode::Append);
    let table = library.write("t", stream(first), &options).unwrap();
    table.create_index(&["group", "value"][..random.usize(1..=2)], IndexKind::Plain).unwrap();
    for _ in 0..25 {
        model.edit(random, &library);
        match random.u8(..16) {
            0 => {
                library.close().unwrap();
                library = open(&disk, Mode::Append);
            }
            1 => _ = library.compact(random.bool()).unwrap(),
            2 => assert_eq!(library.verify().unwrap().problems, []),
            3..6 => model.check(random, &open(&disk, Mode::Read).table("t").unwrap()),
            _ => model.check(random, &library.table("t").unwrap()),
        }
    }
    assert_eq!(library.verify().unwrap().problems, []);
    audit(&library);
}

/// `BOUNDLIB_MODEL_SEEDS=100..5000` runs others.
#[test]
fn indexes_match_the_model_through_random_edits() {
    crate::model::for_seeds("0..10", run);
}
