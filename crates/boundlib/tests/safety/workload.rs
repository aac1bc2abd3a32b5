//! Random changes, applied alike to a library and to its model.

use std::ops::Range;

use boundlib::arrow_schema::{DataType, Field};
use boundlib::{Compression, Entry, Error, IfExists, IndexKind, Layout, Library, Result, WriteOptions};
use fastrand::Rng;

use crate::model::{Content, LONG, Model, NOTED, TAGGED, batch, noise, stream};

#[derive(Clone, Debug)]
pub enum Change {
    Write(String, Range<i64>, Layout, Compression),
    Append(String, Range<i64>),
    /// Gives these rows new ids, from the one given on.
    Update(String, Vec<u64>, i64),
    Delete(String, Range<u64>),
    /// Gives the payloads the other kind of offsets.
    Cast(String),
    /// Gives a table its key, or another index beside that.
    Index(String, &'static str, IndexKind),
    /// Sets the rows with these ids again, and adds those that are new.
    Upsert(String, Vec<i64>),
    Blob(String, u64, usize),
    Copy(String, String),
    Rename(String, String),
    Remove(String),
    Compact {
        erase: bool,
    },
    Transaction(Vec<Change>),
    RolledBack(Vec<Change>),
}

/// More than a zone of bounds.
const LONG_ROWS: i64 = 8300;

pub struct Workload {
    pub random: Rng,
    next_id: i64,
    /// In a hundred changes, how many are small enough for the log.
    small_percent: u32,
    /// Whether some writes are large enough to stream to the disk before their commit.
    is_heavy: bool,
    /// Whether some tables have bounds.
    has_long: bool,
}

impl Workload {
    pub fn new(seed: u64) -> Workload {
        let mut random = Rng::with_seed(seed);
        let small_percent = [20, 50, 75, 95][random.usize(..4)];
        Workload { random, next_id: 0, small_percent, is_heavy: seed % 256 == 255, has_long: seed % 16 == 1 }
    }

    fn ids(&mut self, count_max: i64) -> Range<i64> {
        let count =
            if self.is_heavy && self.random.u8(..8) == 0 { 2500 } else { self.random.i64(1..=count_max) };
        self.next_id += count;
        self.next_id - count..self.next_id
    }

    fn long_ids(&mut self) -> Range<i64> {
        self.next_id += LONG_ROWS;
        self.next_id - LONG_ROWS..self.next_id
    }

    pub fn next(&mut self, model: &Model) -> Change {
        self.at_depth(model, 0)
    }

    fn at_depth(&mut self, model: &Model, depth: u8) -> Change {
        let tables: Vec<_> = model
            .iter()
            .filter_map(|(name, content)| match content {
                Content::Table(ids) => Some((name.clone(), ids.len() as u64)),
                Content::Blob(_) => None,
            })
            .collect();
        let Some((name, rows)) = self.random.choice(tables) else { return self.write() };
        if self.random.u32(..100) < self.small_percent {
            return self.small(name, rows);
        }
        let twin = [TAGGED, NOTED, LONG]
            .iter()
            .find(|prefix| name.starts_with(**prefix))
            .map_or("plain".into(), |prefix| format!("{prefix} twin"));
        match self.random.u8(..20) {
            0..=2 => self.write(),
            15 | 18 if name.starts_with(LONG) => Change::Append(name, self.long_ids()),
            16 | 17 => Change::Index(name, "id", IndexKind::Key),
            18 => Change::Index(name, "payload", IndexKind::Plain),
            19 => {
                let old = rows_of(&mut model.clone(), &name).first().copied();
                let changes = Change::Upsert(name.clone(), self.ids(3).chain(old).collect());
                Change::Transaction(vec![Change::Index(name, "id", IndexKind::Key), changes])
            }
            3 | 4 => Change::Blob("blob".into(), self.random.u64(..), self.random.usize(..9000)),
            5 if depth == 0 => Change::Copy(name, twin),
            6 => Change::Rename(name, twin),
            7..=9 => Change::Remove(self.random.choice(model.keys()).unwrap().clone()),
            10 if depth == 0 => Change::Compact { erase: self.random.bool() },
            11..=13 if depth < 2 => Change::Transaction(self.several(model, depth + 1)),
            14 if depth < 2 => Change::RolledBack(self.several(model, depth + 1)),
            15 => Change::Cast(name),
            _ => self.small(name, rows),
        }
    }

    fn write(&mut self) -> Change {
        let name = ["plain", "plain", "other", TAGGED, NOTED, NOTED][self.random.usize(..6)];
        let layout = if self.random.u8(..3) == 0 { Layout::Columns } else { Layout::Rows };
        let compression =
            [Compression::Lz4, Compression::None, Compression::Packed][self.random.usize(..6).min(2)];
        if self.has_long && self.random.u8(..3) > 0 {
            return Change::Write(LONG.into(), self.long_ids(), layout, Compression::Packed);
        }
        Change::Write(name.into(), self.ids(40), layout, compression)
    }

    fn small(&mut self, name: String, rows: u64) -> Change {
        match self.random.u8(..3) {
            0 if rows > 0 => {
                let chosen = (0..self.random.u8(1..4)).map(|_| self.random.u64(..rows)).collect();
                self.next_id += 3;
                Change::Update(name, chosen, self.next_id - 3)
            }
            1 if rows > 0 => {
                let start = self.random.u64(..rows);
                Change::Delete(name, start..self.random.u64(start + 1..=rows))
            }
            _ => {
                let count_max = if self.random.u8(..6) == 0 { 40 } else { 3 };
                Change::Append(name, self.ids(count_max))
            }
        }
    }

    fn several(&mut self, model: &Model, depth: u8) -> Vec<Change> {
        let mut model = model.clone();
        (0..self.random.u8(1..5))
            .map(|_| {
                let change = self.at_depth(&model, depth);
                change.predict(&mut model);
                change
            })
            .collect()
    }
}

fn rows_of<'a>(model: &'a mut Model, name: &str) -> &'a mut Vec<i64> {
    match model.get_mut(name) {
        Some(Content::Table(ids)) => ids,
        _ => panic!("{name} is not a table"),
    }
}

impl Change {
    pub fn predict(&self, model: &mut Model) {
        match self {
            Change::Write(name, ids, ..) => {
                _ = model.insert(name.clone(), Content::Table(ids.clone().collect()))
            }
            Change::Append(name, ids) => rows_of(model, name).extend(ids.clone()),
            Change::Update(name, rows, first_id) => {
                rows.iter().zip(*first_id..).for_each(|(&row, id)| rows_of(model, name)[row as usize] = id);
            }
            Change::Delete(name, rows) => {
                _ = rows_of(model, name).drain(rows.start as usize..rows.end as usize)
            }
            Change::Upsert(name, ids) => {
                let rows = rows_of(model, name);
                let new: Vec<i64> = ids.iter().copied().filter(|id| !rows.contains(id)).collect();
                rows.extend(new);
            }
            Change::Blob(name, seed, length) => {
                model.insert(name.clone(), Content::Blob(noise(*seed, *length).into()));
            }
            Change::Copy(from, to) => _ = model.insert(to.clone(), model[from].clone()),
            Change::Rename(from, to) => {
                let content = model.remove(from).unwrap();
                model.insert(to.clone(), content);
            }
            Change::Remove(name) => _ = model.remove(name),
            Change::Transaction(changes) => changes.iter().for_each(|change| change.predict(model)),
            Change::Cast(_) | Change::Index(..) | Change::Compact { .. } | Change::RolledBack(_) => {}
        }
    }

    pub fn apply(&self, library: &Library) -> Result<()> {
        let rows = |name: &str, ids: Range<i64>| batch(name, &ids.collect::<Vec<_>>());
        let all = |changes: &[Change]| changes.iter().try_for_each(|change| change.apply(library));
        match self {
            Change::Write(name, ids, layout, compression) => {
                let mut options = WriteOptions::default();
                (options.layout, options.compression) = (layout.clone(), *compression);
                options.page_bytes = Some(4096);
                library.write(name, stream(rows(name, ids.clone())), &options).map(drop)
            }
            Change::Append(name, ids) => {
                let (table, rows, id) =
                    (library.table(name)?, rows(name, ids.clone()), ids.start.to_le_bytes());
                let others = rows.columns()[1..].iter().cloned().map(Entry::Array);
                let row = Vec::from_iter([Entry::Bytes(&id)].into_iter().chain(others));
                // The ways that Python's short lists take.
                let is_done = match rows.num_rows() {
                    1 => table.append_row_if_same_schema(rows.schema_ref(), &row)?,
                    2 => table.append_if_same_schema(rows.clone())?,
                    _ => false,
                };
                if is_done { Ok(()) } else { table.append_batch(&rows).map(drop) }
            }
            Change::Update(name, chosen, first_id) => {
                library.table(name)?.update(chosen, &rows(name, *first_id..first_id + chosen.len() as i64))
            }
            Change::Delete(name, chosen) => library.table(name)?.delete_range(chosen.clone()).map(drop),
            Change::Cast(name) => {
                let table = library.table(name)?;
                let is_large = table.schema()?.field(1).data_type() == &DataType::LargeBinary;
                let other = if is_large { DataType::Binary } else { DataType::LargeBinary };
                table.cast_columns(&[Field::new("payload", other, false).into()])
            }
            Change::Index(name, column, kind) => library.table(name)?.create_index(&[column], *kind),
            Change::Upsert(name, ids) => library.table(name)?.upsert(stream(batch(name, ids))).map(drop),
            Change::Blob(name, seed, length) => library.write_blob(name, noise(*seed, *length)).map(drop),
            Change::Copy(from, to) => library.copy_member(to, &library.snapshot()?, from, IfExists::Replace),
            Change::Rename(from, to) => library.rename(from, to, true),
            Change::Remove(name) => library.remove(name),
            Change::Compact { erase } => match library.compact(*erase) {
                // A reader's values can't be erased, nor can a tag's or a generation's.
                Err(Error::Locked(_)) if *erase => Ok(()),
                Err(Error::Invalid(refusal)) if *erase && refusal.contains("Drop them first") => Ok(()),
                result => result.map(drop),
            },
            Change::Transaction(changes) => library.transaction(|| all(changes)),
            Change::RolledBack(changes) => {
                let transaction = library.begin()?;
                changes.iter().try_for_each(|change| change.apply(&transaction))
            }
        }
    }
}
