//! A dictionary column's values, kept once for the whole table. They only grow, so keys never change.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, UInt64Array, new_empty_array};
use arrow_data::ArrayData;
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::DataType;
use foldhash::HashMap;
use once_cell::race::OnceBox;

use super::{Group, pages};
use crate::error::{Error, Result};
use crate::store::{Charge, Pager};
use crate::tree::Tree;
use crate::types;

/// Values, as comparable bytes, and their keys.
type Index = HashMap<Box<[u8]>, u64>;

/// An index's own memory for each value: the entry, the allocation's header, and the table's spare room.
const INDEX_ENTRY_BYTES: usize = 56;

/// Something loaded, which the cache pays for while any state of the table has it.
type Loaded<T> = Arc<(T, Charge)>;

fn loaded_index(pager: &Pager, index: Index) -> Loaded<Index> {
    let charge = pager.charge(index.keys().map(|value| value.len() + INDEX_ENTRY_BYTES).sum());
    Arc::new((index, charge))
}

fn loaded_values(pager: &Pager, values: ArrayRef) -> Box<Loaded<ArrayRef>> {
    let charge = pager.charge(values.get_array_memory_size());
    Box::new(Arc::new((values, charge)))
}

/// The caches never block, so a forked child can't wait on a thread that it doesn't have.
#[derive(Default)]
pub(crate) struct Dictionary {
    pub tree: Tree,
    values: OnceBox<Loaded<ArrayRef>>,
    /// In layers, oldest first, which later states of the dictionary share. Each is over twice the size of the next.
    index: OnceBox<Vec<Loaded<Index>>>,
}

/// Bytes that are equal exactly when the rows of `columns` are.
pub(crate) fn comparable(columns: &[ArrayRef]) -> Result<Rows> {
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
    Ok(RowConverter::new(fields)?.convert_columns(columns)?)
}

/// A value that is there twice has the first of its keys.
fn index_of(values: &ArrayRef, first_key: u64) -> Result<Index> {
    let mut index = Index::default();
    for (row, key) in comparable(std::slice::from_ref(values))?.iter().zip(first_key..) {
        index.entry(row.as_ref().into()).or_insert(key);
    }
    Ok(index)
}

impl Dictionary {
    pub fn new(tree: Tree) -> Arc<Dictionary> {
        Arc::new(Dictionary { tree, ..Dictionary::default() })
    }

    /// The same values in other pages.
    pub fn moved_to(&self, tree: Tree) -> Arc<Dictionary> {
        Arc::new(Dictionary { tree, values: self.values.clone(), index: self.index.clone() })
    }

    pub fn values(&self, pager: &Pager, (value_type, group): &(DataType, Group)) -> Result<&ArrayRef> {
        let loaded = self.values.get_or_try_init(|| {
            let stored = pages::decode_tree(pager, group, &self.tree)?;
            Ok::<_, Error>(loaded_values(
                pager,
                if stored.data_type() == value_type {
                    stored
                } else {
                    arrow_cast::cast(&stored, value_type)?
                },
            ))
        });
        Ok(&loaded?.0)
    }

    /// The dictionary in `tree`, which has `added` after this one's values. What is loaded here is not loaded again.
    pub fn extended(&self, pager: &Pager, tree: Tree, added: &ArrayRef) -> Result<Arc<Dictionary>> {
        let mut extended = Dictionary { tree, ..Dictionary::default() };
        if let Some(old) = self.values.get().filter(|old| old.0.data_type() == added.data_type()) {
            let values = arrow_select::concat::concat(&[&old.0, added])?;
            extended.values = OnceBox::with_value(loaded_values(pager, values));
        }
        if let Some(mut layers) = self.index.get().filter(|_| self.tree.rows > 0).cloned() {
            let mut newest = index_of(added, self.tree.rows)?;
            while let Some(layer) = layers.pop_if(|layer| layer.0.len() <= 2 * newest.len()) {
                newest.extend(layer.0.iter().map(|(value, key)| (value.clone(), *key)));
            }
            layers.push(loaded_index(pager, newest));
            extended.index = OnceBox::with_value(Box::new(layers));
        }
        Ok(Arc::new(extended))
    }
}

/// Gives keys to incoming values, and collects those that the dictionary lacks.
pub(crate) struct Unifier {
    base: Arc<Dictionary>,
    base_values: ArrayRef,
    base_index: Vec<Loaded<Index>>,
    added: Vec<ArrayRef>,
    added_index: Index,
    length: u64,
    /// The last incoming values and their keys: a stream's batches usually share one dictionary.
    last: Option<(ArrayData, Arc<[u64]>)>,
    /// Whether there are now more values than the column's keys can number.
    pub is_outgrown: bool,
}

impl Unifier {
    pub fn new(pager: &Pager, base: Arc<Dictionary>, kind: &(DataType, Group)) -> Result<Unifier> {
        let stored_type = types::unpacked(&kind.0);
        let base_values = match base.tree.rows {
            0 => new_empty_array(&stored_type),
            _ => arrow_cast::cast(base.values(pager, kind)?, &stored_type)?,
        };
        let load = || index_of(&base_values, 0).map(|index| Box::new(vec![loaded_index(pager, index)]));
        let base_index = base.index.get_or_try_init(load)?.clone();
        let (added, added_index, last) = Default::default();
        Ok(Unifier {
            length: base.tree.rows,
            base,
            base_values,
            base_index,
            added,
            added_index,
            last,
            is_outgrown: false,
        })
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn was_empty(&self) -> bool {
        self.base.tree.rows == 0
    }

    pub fn cached(&self, incoming: &ArrayData) -> Option<Arc<[u64]>> {
        self.last.as_ref().filter(|(last, _)| last.ptr_eq(incoming)).map(|(_, keys)| keys.clone())
    }

    /// The key of each of `values`. They are the dictionary `incoming` in its stored type, or else plain
    /// values, whose nulls need no key. A table's first dictionary is kept as it is, repeats and all.
    pub fn keys(&mut self, values: &ArrayRef, incoming: Option<ArrayData>) -> Result<Arc<[u64]>> {
        let is_verbatim = self.length == 0 && incoming.is_some();
        let is_own = incoming.is_some() && self.added.is_empty() && values == &self.base_values;
        let mut new = Vec::new();
        let rows = comparable(std::slice::from_ref(values))?;
        let keys = rows.iter().enumerate().map(|(position, row)| {
            let known = self
                .base_index
                .iter()
                .find_map(|layer| layer.0.get(row.as_ref()))
                .or_else(|| self.added_index.get(row.as_ref()));
            match known {
                _ if is_own || (incoming.is_none() && values.is_null(position)) => position as u64,
                Some(&key) if !is_verbatim => key,
                _ => {
                    let key = self.length + new.len() as u64;
                    self.added_index.entry(row.as_ref().into()).or_insert(key);
                    new.push(position as u64);
                    key
                }
            }
        });
        let keys: Arc<[u64]> = keys.collect();
        if !new.is_empty() {
            self.length += new.len() as u64;
            self.added.push(arrow_select::take::take(values, &UInt64Array::from(new), None)?);
        }
        self.last = incoming.map(|incoming| (incoming, keys.clone()));
        Ok(keys)
    }

    /// The values to append to the dictionary.
    pub fn into_added(self) -> Result<Option<ArrayRef>> {
        let parts: Vec<&dyn Array> = self.added.iter().map(AsRef::as_ref).collect();
        Ok((!parts.is_empty()).then(|| arrow_select::concat::concat(&parts)).transpose()?)
    }
}
