//! Matching incoming columns to a table's, by name, and bringing them to their stored form.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow_schema::{DataType, Field, FieldRef, Schema};

use super::{cast, categories, evolve, extension, under_nulls, widen};
use crate::error::{Error, Result, listing};
use crate::member::dictionary::Unifier;
use crate::member::{Definition, TableState};
use crate::options::Mismatch;
use crate::state::Edit;
use crate::store::Pager;

/// Rows of some columns in their storage types.
#[derive(Clone)]
pub(crate) struct Chunk {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

impl Chunk {
    pub fn slice(&self, start: usize, rows: usize) -> Chunk {
        Chunk { columns: self.columns.iter().map(|column| column.slice(start, rows)).collect(), rows }
    }

    pub fn size_bytes(&self) -> usize {
        self.columns.iter().map(|column| used_bytes(column)).sum()
    }

    pub fn concat(mut chunks: Vec<Chunk>) -> Result<Chunk> {
        if chunks.len() == 1 {
            return Ok(chunks.swap_remove(0));
        }
        let columns = (0..chunks.first().map_or(0, |chunk| chunk.columns.len())).map(|column| {
            arrow_select::concat::concat(
                &chunks.iter().map(|chunk| chunk.columns[column].as_ref()).collect::<Vec<_>>(),
            )
        });
        Ok(Chunk {
            columns: columns.collect::<Result<_, _>>()?,
            rows: chunks.iter().map(|chunk| chunk.rows).sum(),
        })
    }
}

/// About the bytes of an array's own values, however large the buffers that it is a slice of.
pub(super) fn used_bytes(array: &dyn Array) -> usize {
    fn items<O: arrow_array::OffsetSizeTrait>(offsets: &[O], values: &dyn Array) -> usize {
        let (first, last) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
        size_of_val(offsets) + used_bytes(&values.slice(first, last - first))
    }
    let views = |views: &[u128]| views.iter().map(|&view| 4 + view as u32 as usize).sum();
    match array.data_type() {
        fixed if fixed.is_primitive() => array.len() * fixed.primitive_width().unwrap_or(0),
        DataType::Utf8View => views(array.as_string_view().views()),
        DataType::BinaryView => views(array.as_binary_view().views()),
        DataType::List(_) => items(array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
        DataType::LargeList(_) => items(array.as_list::<i64>().offsets(), array.as_list::<i64>().values()),
        DataType::Map(..) => items(array.as_map().offsets(), array.as_map().entries()),
        DataType::FixedSizeList(..) => used_bytes(array.as_fixed_size_list().values()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|child| used_bytes(child)).sum(),
        DataType::Dictionary(..) => used_bytes(array.as_any_dictionary().keys()),
        _ => array.to_data().get_slice_memory_size().unwrap_or(0),
    }
}

/// What the data is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// It must have every column, unless the table evolves.
    Append(Mismatch),
    /// It may have any of the columns.
    Update,
}

const EVOLVE: &str = "append with evolve=True (--evolve)";

pub(super) struct Conformer<'a> {
    name: &'a str,
    definition: Arc<Definition>,
    /// The table's columns that the data has, ascending, each with its position in the data.
    pairs: Vec<(usize, usize)>,
    purpose: Purpose,
    /// The columns that the data lacks and gets nulls for. Their positions follow those of its own.
    absent: Vec<FieldRef>,
    /// The new fields that the last batch needs.
    needed: Vec<(usize, FieldRef)>,
    /// For each pair, those of its column's dictionaries.
    unifiers: Vec<Vec<Unifier>>,
}

impl<'a> Conformer<'a> {
    pub fn new(
        pager: &Pager,
        name: &'a str,
        table: &TableState,
        incoming: &Schema,
        purpose: Purpose,
    ) -> Result<Self> {
        let definition = table.definition.clone();
        let mut pairs = pair_columns(name, &definition, incoming, purpose)?;
        let mut absent = Vec::new();
        if purpose != Purpose::Update && pairs.len() < definition.columns.len() {
            let is_absent = |column: &usize| pairs.binary_search_by_key(column, |pair| pair.0).is_err();
            let columns: Vec<usize> = (0..definition.columns.len()).filter(is_absent).collect();
            let names = columns.iter().map(|&column| definition.schema().field(column).name());
            if purpose == Purpose::Append(Mismatch::Refuse) {
                let names = listing(names);
                return Err(Error::Schema(format!(
                    "table {name:?}: the data lacks columns {names}. Add them, or {EVOLVE} for nulls."
                )));
            }
            absent.extend(names.map(|name| Arc::new(Field::new(name, DataType::Null, true))));
            pairs.extend(columns.into_iter().zip(incoming.fields().len()..));
            pairs.sort_unstable();
        }
        let unifiers = unifiers(pager, table, &pairs)?;
        Ok(Conformer { name, definition, pairs, purpose, absent, needed: Vec::new(), unifiers })
    }

    /// The batch as the other methods take it, with nulls for the columns that it may lack.
    pub fn with_absent(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.absent.is_empty() {
            return Ok(batch);
        }
        let (schema, mut columns, rows) = batch.into_parts();
        columns.extend(self.absent.iter().map(|field| new_null_array(field.data_type(), rows)));
        let fields: Vec<_> = schema.fields().iter().chain(&self.absent).cloned().collect();
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }

    /// The table's columns that `lower` gives, in order.
    pub fn columns(&self) -> Vec<usize> {
        self.pairs.iter().map(|&(column, _)| column).collect()
    }

    /// Whether `lower` would have to copy any of the batch.
    pub fn converts(&self, batch: &RecordBatch) -> bool {
        let incoming = |position: usize| batch.columns().get(position).map(|column| column.data_type());
        self.pairs
            .iter()
            .any(|&(column, position)| incoming(position) != Some(&self.definition.columns[column].storage))
    }

    /// `None` if the batch needs a column's type to change. Then `widen`, and ask again.
    pub fn lower(&mut self, batch: &RecordBatch) -> Result<Option<Chunk>> {
        self.needed = self.settled(batch);
        if !self.needed.is_empty() {
            return Ok(None);
        }
        let evolves = self.purpose == Purpose::Append(Mismatch::Evolve);
        let mut columns = Vec::with_capacity(self.pairs.len());
        for (&(column, position), unifiers) in self.pairs.iter().zip(&mut self.unifiers) {
            let (field, incoming) =
                (&self.definition.schema().fields()[column], &batch.schema_ref().fields()[position]);
            if Arc::ptr_eq(field, incoming) && field.data_type().is_primitive() {
                // The batch has checked the array against this very field.
                columns.push(batch.column(position).clone());
                continue;
            }
            let array = under_nulls::clear(batch.column(position), batch.column(position).data_type())?;
            let array = if evolves { evolve::with_fields_of(&array, field.data_type())? } else { array };
            let checked =
                if Arc::ptr_eq(field, incoming) { Ok(()) } else { extension::check_same(field, incoming) };
            let cause = match checked.and_then(|()| cast::lower(&array, field, unifiers)) {
                Ok(lowered) if field.is_nullable() || lowered.null_count() == 0 => {
                    columns.push(lowered);
                    continue;
                }
                Ok(_) => "it is not nullable, and the data has nulls".into(),
                Err(Error::Schema(cause)) => {
                    format!("{} can't be stored as {}: {cause}", incoming.data_type(), field.data_type())
                }
                Err(other) => return Err(other),
            };
            let way_out = match (evolve::to_hold(field, incoming, &array), self.purpose) {
                (Some(wider), _) if evolves => {
                    self.needed.push((column, wider));
                    continue;
                }
                (Some(_), Purpose::Append(_)) => format!("Change the data, or {EVOLVE} to widen the column"),
                _ => "Change the data, or give the column a type that holds it, with cast_columns".into(),
            };
            return Err(Error::Schema(format!(
                "table {:?}, column {:?}: {cause}. {way_out}.",
                self.name,
                field.name()
            )));
        }
        let is_outgrown = self.unifiers.iter().flatten().any(|unifier| unifier.is_outgrown);
        Ok((self.needed.is_empty() && !is_outgrown).then_some(Chunk { columns, rows: batch.num_rows() }))
    }

    /// The new fields of the columns that have waited for values, which the batch has.
    fn settled(&self, batch: &RecordBatch) -> Vec<(usize, FieldRef)> {
        let settle = |&(column, position): &(usize, usize)| {
            let field = &self.definition.schema().fields()[column];
            Some((column, widen::settled(field, batch.schema_ref().field(position), batch.column(position))?))
        };
        self.pairs.iter().filter_map(settle).collect()
    }

    /// Gives the table the types that the last batch needs.
    pub fn widen(&mut self, edit: &mut Edit, table: &mut TableState) -> Result<()> {
        self.add_categories(edit, table)?;
        widen::widen(edit, self.name, table, &self.needed)?;
        self.unifiers = unifiers(edit.pager(), table, &self.pairs)?;
        self.definition = table.definition.clone();
        Ok(())
    }

    /// Adds the new categories to the table's dictionaries.
    pub fn finish(mut self, edit: &mut Edit, table: &mut TableState) -> Result<()> {
        self.add_categories(edit, table)
    }

    /// The same for an append, which is then to be finished. Nothing more can be lowered before `widen`.
    pub fn add_categories(&mut self, edit: &mut Edit, table: &mut TableState) -> Result<()> {
        for (&(column, _), unifiers) in self.pairs.iter().zip(std::mem::take(&mut self.unifiers)) {
            for (index, unifier) in self.definition.columns[column].dictionaries.clone().zip(unifiers) {
                if let Some(added) = unifier.into_added()? {
                    categories::add(edit, table, index, &added)?;
                }
            }
        }
        Ok(())
    }
}

fn unifiers(pager: &Pager, table: &TableState, pairs: &[(usize, usize)]) -> Result<Vec<Vec<Unifier>>> {
    let definition = &table.definition;
    let unifier = |index: usize| {
        Unifier::new(pager, table.dictionaries[index].clone(), &definition.dictionaries[index])
    };
    pairs
        .iter()
        .map(|&(column, _)| definition.columns[column].dictionaries.clone().map(unifier).collect())
        .collect()
}

pub(super) fn have_same_names(a: &Schema, b: &Schema) -> bool {
    std::ptr::eq(a, b)
        || a.fields().iter().map(|field| field.name()).eq(b.fields().iter().map(|field| field.name()))
}

fn pair_columns(
    name: &str,
    definition: &Definition,
    incoming: &Schema,
    purpose: Purpose,
) -> Result<Vec<(usize, usize)>> {
    let (have, want) = (incoming.fields(), definition.schema().fields());
    if have_same_names(incoming, definition.schema()) {
        return Ok((0..want.len()).map(|column| (column, column)).collect());
    }
    let mut pairs = Vec::with_capacity(have.len());
    for (position, field) in have.iter().enumerate() {
        pairs.push(match definition.column(name, field.name()) {
            Err(Error::NoColumn(cause)) => {
                let way_out = if purpose == Purpose::Update { "use add_columns" } else { EVOLVE };
                return Err(Error::Schema(format!(
                    "{cause} Leave it out of the data, or {way_out} to add it."
                )));
            }
            column => (column?, position),
        });
    }
    pairs.sort_unstable();
    if let Some(pair) = pairs.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        let column = want[pair[0].0].name();
        return Err(Error::Schema(format!(
            "table {name:?}: the data has column {column:?} twice. Drop one."
        )));
    }
    Ok(pairs)
}
