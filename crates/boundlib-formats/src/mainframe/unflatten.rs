//! Export: the numbered columns of a flattened OCCURS as a list again.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, FixedSizeListArray, StructArray};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields};

use super::plan::{Column, Source};
use super::reshape::numbered;
use super::segments::plain_name;

pub(super) struct FlatColumns<'a> {
    positions: HashMap<String, usize>,
    fields: &'a Fields,
    arrays: &'a [ArrayRef],
    /// The positions of the columns that were taken.
    pub used: Vec<usize>,
}

impl<'a> FlatColumns<'a> {
    pub fn new(fields: &'a Fields, arrays: &'a [ArrayRef]) -> Self {
        let positions = fields.iter().zip(0..).map(|(field, position)| (plain_name(field.name()), position));
        Self { positions: positions.collect(), fields, arrays, used: Vec::new() }
    }

    /// The column, with every list at its full length. `None` if the table has none of its numbered columns.
    pub fn gather(
        &mut self,
        column: &Column,
        name: &str,
        suffix: &str,
    ) -> Result<Option<(FieldRef, ArrayRef)>, ArrowError> {
        let array: ArrayRef = match &column.source {
            Source::Leaf(_) => {
                let Some(&position) = self.positions.get(&plain_name(&format!("{name}{suffix}"))) else {
                    return Ok(None);
                };
                self.used.push(position);
                let field = Field::clone(&self.fields[position]).with_name(name).with_nullable(true);
                return Ok(Some((Arc::new(field), self.arrays[position].clone())));
            }
            Source::Struct(members) => {
                let found = members
                    .iter()
                    .filter_map(|member| self.gather(member, member.field.name(), suffix).transpose());
                match found.collect::<Result<Vec<_>, _>>()? {
                    found if found.is_empty() => return Ok(None),
                    found => Arc::new(StructArray::from(found)),
                }
            }
            Source::List { max, item, .. } => {
                let found = (0..*max)
                    .filter_map(|element| self.gather(item, name, &numbered(suffix, element)).transpose());
                let found = found.collect::<Result<Vec<_>, _>>()?;
                let Some((field, first)) = found.first() else { return Ok(None) };
                if found.len() < *max
                    || found.iter().any(|(_, array)| !array.data_type().equals_datatype(first.data_type()))
                {
                    return Err(ArrowError::SchemaError(format!(
                        "its {max} numbered columns must all be there, with one type"
                    )));
                }
                let elements: Vec<&dyn Array> = found.iter().map(|(_, array)| array.as_ref()).collect();
                let order: Vec<_> =
                    (0..first.len()).flat_map(|row| (0..*max).map(move |element| (element, row))).collect();
                let values = arrow_select::interleave::interleave(&elements, &order)?;
                Arc::new(FixedSizeListArray::try_new(field.clone(), *max as i32, values, None)?)
            }
        };
        Ok(Some((Arc::new(Field::new(name, DataType::clone(array.data_type()), true)), array)))
    }
}
