//! Matching incoming columns to a table's, by name, and bringing them to their stored form.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, FieldRef, Schema};

use super::{cast, categories, widen};
use crate::error::{Error, Result, listing};
use crate::member::dictionary::Unifier;
use crate::member::{Definition, TableState};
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

pub(super) struct Conformer<'a> {
    name: &'a str,
    definition: Arc<Definition>,
    /// The table's columns that the data has, ascending, each with its position in the data.
    pairs: Vec<(usize, usize)>,
    incoming_columns: usize,
    /// For each pair, those of its column's dictionaries.
    unifiers: Vec<Vec<Unifier>>,
}

impl<'a> Conformer<'a> {
    /// Data for an append must have `every_column`; an update's may have any.
    pub fn new(
        pager: &Pager,
        name: &'a str,
        table: &TableState,
        incoming: &Schema,
        every_column: bool,
    ) -> Result<Self> {
        let definition = table.definition.clone();
        let pairs = pair_columns(name, &definition, incoming, every_column)?;
        let unifiers = unifiers(pager, table, &pairs)?;
        Ok(Conformer { name, definition, pairs, incoming_columns: incoming.fields().len(), unifiers })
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
        let name = self.name;
        if batch.num_columns() != self.incoming_columns {
            let (have, want) = (batch.num_columns(), self.incoming_columns);
            return Err(Error::Schema(format!(
                "table {name:?}: a batch has {have} columns in a stream of {want}"
            )));
        }
        if !self.settled(batch).is_empty() {
            return Ok(None);
        }
        let columns = self.pairs.iter().zip(&mut self.unifiers).map(|(&(column, position), unifiers)| {
            let (array, field) = (batch.column(position), self.definition.schema().field(column));
            let lowered = cast::lower(array, field, unifiers).map_err(|error| match error {
                Error::Schema(cause) => Error::Schema(format!(
                    "table {name:?}, column {:?}: {} can't be stored as {}: {cause}. Cast the data, or write the \
                     table again with a type that holds it.",
                    field.name(),
                    array.data_type(),
                    field.data_type(),
                )),
                other => other,
            })?;
            if !field.is_nullable() && lowered.null_count() > 0 {
                return Err(Error::Schema(format!(
                    "table {name:?}, column {:?} is not nullable, and the data has nulls. Fill them, or write the \
                     table again with a nullable column.",
                    field.name()
                )));
            }
            Ok(lowered)
        });
        let chunk = Chunk { columns: columns.collect::<Result<_>>()?, rows: batch.num_rows() };
        Ok(Some(chunk).filter(|_| !self.unifiers.iter().flatten().any(|unifier| unifier.is_outgrown)))
    }

    /// The new fields of the columns whose null types the batch has values for.
    fn settled(&self, batch: &RecordBatch) -> Vec<(usize, FieldRef)> {
        let settle = |&(column, position): &(usize, usize)| {
            let (field, array) = (&self.definition.schema().fields()[column], batch.column(position));
            (widen::is_unsettled(field.data_type()) && array.logical_null_count() < array.len())
                .then(|| (column, widen::settled(field, batch.schema_ref().field(position))))
                .filter(|(_, settled)| settled.data_type() != field.data_type())
        };
        self.pairs.iter().filter_map(settle).collect()
    }

    /// Gives the table the types that `batch` needs.
    pub fn widen(&mut self, edit: &mut Edit, table: &mut TableState, batch: &RecordBatch) -> Result<()> {
        self.add_categories(edit, table)?;
        self.definition = table.definition.clone();
        widen::widen(edit, self.name, table, &self.settled(batch))?;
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

fn pair_columns(
    name: &str,
    definition: &Definition,
    incoming: &Schema,
    every_column: bool,
) -> Result<Vec<(usize, usize)>> {
    let (have, want) = (incoming.fields(), definition.schema().fields());
    if have.len() == want.len() && have.iter().zip(want).all(|(a, b)| a.name() == b.name()) {
        return Ok((0..want.len()).map(|column| (column, column)).collect());
    }
    let mut pairs = Vec::with_capacity(have.len());
    for (position, field) in have.iter().enumerate() {
        pairs.push(match definition.column(name, field.name()) {
            Err(Error::NoColumn(cause)) => {
                return Err(Error::Schema(format!(
                    "{cause} Leave it out of the data, or add it with add_columns."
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
    if every_column && pairs.len() < want.len() {
        let missing =
            (0..want.len()).filter(|column| pairs.binary_search_by_key(column, |pair| pair.0).is_err());
        let missing = listing(missing.map(|column| want[column].name()));
        return Err(Error::Schema(format!(
            "table {name:?}: the data lacks columns {missing}. Add them, as nulls if need be."
        )));
    }
    Ok(pairs)
}
