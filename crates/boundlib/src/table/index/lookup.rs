//! Finding rows by their values through an index.

use arrow_array::ArrayRef;

use super::key::{Key, Part, Parts};
use super::search::{Hit, Probe, search};
use super::source::{Few, Source};
use super::{Index, IndexKind, by_key_form};
use crate::error::Result;
use crate::member::TableState;
use crate::table::{TableSnapshot, Value};

impl Index {
    /// The best index for finding rows by values of `columns`, none of them null.
    pub fn for_columns(table: &TableState, columns: &[usize]) -> Result<Option<Index>> {
        let mut best: Option<Index> = None;
        for index in Index::all(table) {
            let index = index?;
            let leading = index.columns.get(..columns.len());
            if leading.is_some_and(|leading| leading.iter().all(|column| columns.contains(column)))
                && index.covers(columns.len())
                && best.as_ref().is_none_or(|best| index.columns.len() < best.columns.len())
            {
                best = Some(index);
            }
        }
        Ok(best)
    }

    /// Whether it has every row without nulls in this many of its first columns.
    pub(super) fn covers(&self, leading: usize) -> bool {
        self.kind != IndexKind::Unique || leading == self.columns.len()
    }

    /// The items, one for each of `columns`, in the order of the index's own.
    fn arranged<'a, T>(
        &'a self,
        columns: &'a [usize],
        items: &'a [T],
    ) -> impl Iterator<Item = (usize, &'a T)> {
        let find = |&wanted: &usize| {
            columns.iter().position(|&column| column == wanted).map(|at| (wanted, &items[at]))
        };
        self.columns.iter().map_while(find)
    }

    /// Each row of `keys`, which are in the types of `columns`, with each row of the table that equals it.
    pub fn find(&self, table: &TableSnapshot, columns: &[usize], keys: &[ArrayRef]) -> Result<Vec<Hit>> {
        fn find<K: Key>(source: &Source, keys: &[Parts], count: usize) -> Result<Vec<Hit>> {
            let probe_of = |row| {
                let parts: Few<Part> = keys.iter().map(|column| column.get(row)).collect();
                Some((probe::<K>(source, &parts)?, row))
            };
            let mut probes: Vec<(Probe<K>, usize)> = (0..count).filter_map(probe_of).collect();
            probes.sort_unstable_by(|a, b| a.0.0.cmp(&b.0.0));
            let (probes, rows): (Vec<_>, Vec<_>) = probes.into_iter().unzip();
            let hits = search(source, &probes, usize::MAX)?.unwrap_or_default();
            Ok(hits.into_iter().map(|(probe, found)| (rows[probe], found)).collect())
        }
        // A column that has no type yet has no entries, and its keys may be of any.
        if self.root.is_none() {
            return Ok(Vec::new());
        }
        let parts: Vec<Parts> =
            self.arranged(columns, keys).map(|(_, array)| Parts::new(array)).collect::<Result<_>>()?;
        let (source, count) = (Source::new(table, self)?, keys.first().map_or(0, |array| array.len()));
        by_key_form!(self, &table.state, find(&source, &parts, count))
    }

    /// The same for one key, without Arrow. `None` if a value is not of its column's kind.
    pub fn find_one(
        &self,
        table: &TableSnapshot,
        columns: &[usize],
        key: &[Value],
    ) -> Result<Option<Vec<Hit>>> {
        fn find<K: Key>(source: &Source, parts: &[Part]) -> Result<Option<Vec<Hit>>> {
            search(source, probe::<K>(source, parts).as_slice(), usize::MAX)
        }
        let part = |(column, &value)| Part::of(value, table.schema().field(column).data_type());
        let Some(parts) = self.arranged(columns, key).map(part).collect::<Option<Few<Part>>>() else {
            return Ok(None);
        };
        by_key_form!(self, &table.state, find(&Source::new(table, self)?, &parts))
    }
}

fn probe<K: Key>(source: &Source, parts: &[Part]) -> Option<Probe<K>> {
    let columns = source.index.columns.len();
    (!parts.iter().any(Part::is_null)).then(|| (K::new(parts, columns), K::last(parts, columns)))
}
