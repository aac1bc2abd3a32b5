//! A table's columns in the form that their fields take, with nothing rounded or cut.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type};
use arrow_array::{
    Array, ArrayRef, Decimal128Array, Float64Array, LargeBinaryArray, LargeListArray, LargeStringArray,
};
use arrow_schema::{DataType, Fields};

use super::field::{DIGITS_MAX, Kind};
use super::number::POWERS_OF_TEN;
use super::plan::{Column, Plan, Source, View};
use super::segments::same_name;

pub(super) enum Cells {
    Text(LargeStringArray),
    Bytes(LargeBinaryArray),
    Float(Float64Array),
    Exact(Decimal128Array),
    /// Floats and text that go to an exact field, as their digits.
    Digits(LargeStringArray),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value<'a> {
    Null,
    Text(&'a str),
    Bytes(&'a [u8]),
    Float(f64),
    /// Times 10 to the field's scale.
    Exact(i128),
}

impl Cells {
    fn array(&self) -> &dyn Array {
        match self {
            Cells::Text(array) | Cells::Digits(array) => array,
            Cells::Bytes(array) => array,
            Cells::Float(array) => array,
            Cells::Exact(array) => array,
        }
    }

    pub fn value(&self, index: usize, kind: &Kind) -> Result<Value<'_>, &'static str> {
        let scale = if let Kind::Number(number) = kind { number.scale as i64 } else { 0 };
        Ok(match self {
            _ if self.array().is_null(index) => Value::Null,
            Cells::Text(array) => Value::Text(array.value(index)),
            Cells::Bytes(array) => Value::Bytes(array.value(index)),
            Cells::Float(array) => Value::Float(array.value(index)),
            Cells::Exact(array) => Value::Exact(shift(array.value(index), scale - i64::from(array.scale()))?),
            Cells::Digits(array) => {
                let (digits, exponent) =
                    parse_decimal(array.value(index).trim()).ok_or("it is not a number")?;
                Value::Exact(shift(digits, scale + exponent)?)
            }
        })
    }

    /// The value as a message shows it.
    pub fn show(&self, index: usize) -> String {
        if self.array().is_null(index) {
            return "null".into();
        }
        let text = arrow_cast::display::array_value_to_string(self.array(), index).unwrap_or_default();
        let head: String = text.chars().take(60).collect();
        format!("{head:?}{}", if head.len() < text.len() { "..." } else { "" })
    }
}

/// `digits` times 10^`places`, if that is whole.
fn shift(digits: i128, places: i64) -> Result<i128, &'static str> {
    let power = POWERS_OF_TEN.get(places.unsigned_abs() as usize);
    match places {
        _ if digits == 0 => Ok(0),
        0.. => power.and_then(|power| digits.checked_mul(*power)).ok_or("it has too many digits"),
        _ => power
            .filter(|&power| digits % power == 0)
            .map(|power| digits / power)
            .ok_or("it has too many decimal places"),
    }
}

/// The digits, and the power of ten that they are multiplied by.
fn parse_decimal(text: &str) -> Option<(i128, i64)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits =
        format!("{whole}{fraction}").parse().ok().filter(|_| fraction.bytes().all(|b| b.is_ascii_digit()))?;
    Some((digits, i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64))
}

/// One batch's columns, by the plan's leaves and tables. A column that the table lacks is `None`.
pub(super) struct Bound {
    pub cells: Vec<Option<Cells>>,
    pub lists: Vec<Option<LargeListArray>>,
    /// Columns that no field takes.
    pub unused: Vec<String>,
}

fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, String> {
    crate::arrays::cast(array, to).map_err(|error| error.to_string())
}

impl Bound {
    pub fn new(plan: &Plan, fields: &Fields, arrays: &[ArrayRef]) -> Result<Bound, String> {
        let cells = plan.leaves.iter().map(|_| None).collect();
        let mut bound = Bound { cells, lists: vec![None; plan.table_count], unused: Vec::new() };
        bound.columns(plan, &plan.columns, fields, arrays)?;
        Ok(bound)
    }

    fn columns(
        &mut self,
        plan: &Plan,
        columns: &[Column],
        fields: &Fields,
        arrays: &[ArrayRef],
    ) -> Result<(), String> {
        let mut used = vec![false; fields.len()];
        for (position, column) in columns.iter().enumerate() {
            let name = column.field.name();
            let is_it = |&index: &usize| fields.get(index).is_some_and(|field| same_name(field.name(), name));
            match std::iter::once(position).chain(0..fields.len()).find(is_it) {
                Some(index) => {
                    used[index] = true;
                    self.column(plan, column, &arrays[index])
                        .map_err(|why| format!("column {name}: {why}"))?;
                }
                None if is_optional(plan, column) => {}
                None => return Err(format!("the copybook needs a column {name}, which the table lacks")),
            }
        }
        self.unused
            .extend(fields.iter().zip(used).filter(|(_, used)| !used).map(|(field, _)| field.name().clone()));
        Ok(())
    }

    fn column(&mut self, plan: &Plan, column: &Column, array: &ArrayRef) -> Result<(), String> {
        match (&column.source, array.data_type()) {
            (_, DataType::Null) => {}
            (_, DataType::Dictionary(_, values)) => self.column(plan, column, &cast(array, values)?)?,
            (Source::Struct(columns), DataType::Struct(_)) => {
                // A null element is one whose fields are all null.
                let (fields, mut arrays, nulls) = array.as_struct().clone().into_parts();
                if let Some(nulls) = nulls {
                    let is_null = arrow_array::BooleanArray::new(!nulls.inner(), None);
                    for array in &mut arrays {
                        *array = arrow_select::nullif::nullif(array, &is_null)
                            .map_err(|error| error.to_string())?;
                    }
                }
                self.columns(plan, columns, &fields, &arrays)?;
            }
            (
                Source::List { table, item },
                DataType::List(field) | DataType::LargeList(field) | DataType::FixedSizeList(field, _),
            ) => {
                let list = cast(array, &DataType::LargeList(field.clone()))?.as_list::<i64>().clone();
                self.column(plan, item, list.values())?;
                self.lists[*table] = Some(list);
            }
            (&Source::Leaf(leaf), found) if !found.is_nested() => {
                let text = || cast(array, &DataType::LargeUtf8).map(|text| text.as_string::<i64>().clone());
                let exact = |scale| cast(array, &DataType::Decimal128(DIGITS_MAX as u8, scale));
                self.cells[leaf] = Some(match (&plan.leaves[leaf].kind, found) {
                    (Kind::Text { .. } | Kind::National, _) => Cells::Text(text()?),
                    (Kind::Bytes, _) => {
                        Cells::Bytes(cast(array, &DataType::LargeBinary)?.as_binary().clone())
                    }
                    (Kind::Float, _) => {
                        Cells::Float(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
                    }
                    (
                        Kind::Number(_),
                        &DataType::Decimal32(_, scale)
                        | &DataType::Decimal64(_, scale)
                        | &DataType::Decimal128(_, scale)
                        | &DataType::Decimal256(_, scale),
                    ) => Cells::Exact(exact(scale)?.as_primitive::<Decimal128Type>().clone()),
                    (Kind::Number(_), DataType::Boolean) => {
                        return self.column(plan, column, &cast(array, &DataType::Int8)?);
                    }
                    (Kind::Number(_), _) if found.is_integer() => {
                        Cells::Exact(exact(0)?.as_primitive::<Decimal128Type>().clone())
                    }
                    (Kind::Number(_), _) => Cells::Digits(text()?),
                });
            }
            (_, found) => {
                return Err(format!("it is {found}, and the copybook needs {}", column.field.data_type()));
            }
        }
        Ok(())
    }
}

/// FILLER, and one of several views of the same bytes, need no column.
fn is_optional(plan: &Plan, column: &Column) -> bool {
    match &column.source {
        &Source::Leaf(leaf) => plan.leaves[leaf].view != View::Sole || plan.leaves[leaf].name() == "FILLER",
        Source::List { item, .. } => is_optional(plan, item),
        Source::Struct(columns) => columns.iter().all(|column| is_optional(plan, column)),
    }
}
