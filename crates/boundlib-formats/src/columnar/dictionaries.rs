//! An Arrow file may extend a dictionary but not replace it, while each batch of a stream may bring its own.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array, make_array};
use arrow_row::{RowConverter, SortField};
use arrow_schema::ArrowError;
use arrow_select::concat::concat;
use arrow_select::take::take;

/// The dictionaries written so far, in the order in which a batch's arrays are visited.
#[derive(Default)]
pub(super) struct Dictionaries(Vec<Dictionary>);

/// The code of each value, by its bytes in Arrow's row format.
type Codes = HashMap<Box<[u8]>, u64>;

struct Dictionary {
    values: ArrayRef,
    /// Built when a second dictionary first appears.
    index: Option<(RowConverter, Codes)>,
}

impl Dictionaries {
    /// The same rows, with dictionaries that extend those of the batches before.
    pub(super) fn unify(&mut self, batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
        let mut visited = 0;
        let columns = batch.columns().iter().map(|array| self.visit(array.clone(), &mut visited));
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(batch.schema(), columns.collect::<Result<_, _>>()?, &rows)
    }

    fn visit(&mut self, array: ArrayRef, visited: &mut usize) -> Result<ArrayRef, ArrowError> {
        let Some(encoded) = array.as_any_dictionary_opt() else {
            let (data, before) = (array.to_data(), *visited);
            let children = data
                .child_data()
                .iter()
                .map(|child| Ok(self.visit(make_array(child.clone()), visited)?.to_data()));
            let children = children.collect::<Result<_, ArrowError>>()?;
            return if *visited == before {
                Ok(array)
            } else {
                data.into_builder().child_data(children).build().map(make_array)
            };
        };
        *visited += 1;
        let Some(known) = self.0.get_mut(*visited - 1) else {
            self.0.push(Dictionary { values: encoded.values().clone(), index: None });
            return Ok(array);
        };
        let (old, new) = (known.values.to_data(), encoded.values().to_data());
        if old.ptr_eq(&new) || old == new {
            return Ok(array);
        }
        let codes = take(&known.extend(encoded.values())?, encoded.keys(), None)?;
        let keys = crate::arrays::cast(&codes, encoded.keys().data_type())?.to_data().into_builder();
        keys.data_type(array.data_type().clone())
            .child_data(vec![known.values.to_data()])
            .build()
            .map(make_array)
    }
}

impl Dictionary {
    /// Adds the values that are new, and returns the code of each of `values`.
    fn extend(&mut self, values: &ArrayRef) -> Result<UInt64Array, ArrowError> {
        let (converter, codes) = match &mut self.index {
            Some(index) => index,
            unbuilt => {
                let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
                let rows = converter.convert_columns(std::slice::from_ref(&self.values))?;
                let codes = rows.iter().map(|row| row.data().into()).zip(0..).collect();
                unbuilt.insert((converter, codes))
            }
        };
        let (rows, mut added) = (converter.convert_columns(std::slice::from_ref(values))?, Vec::new());
        let result = rows.iter().zip(0..).map(|(row, position)| {
            *codes.entry(row.data().into()).or_insert_with(|| {
                added.push(position);
                (self.values.len() + added.len() - 1) as u64
            })
        });
        let result = UInt64Array::from_iter_values(result);
        if !added.is_empty() {
            self.values = concat(&[&self.values, &take(values, &UInt64Array::from(added), None)?])?;
        }
        Ok(result)
    }
}
