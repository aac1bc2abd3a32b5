//! A table's columns in the form that their fields take, with nothing rounded or cut.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type};
use arrow_array::{
    Array, ArrayRef, Decimal128Array, Float64Array, LargeBinaryArray, LargeListArray, LargeStringArray,
};
use arrow_cast::CastOptions;
use arrow_cast::display::FormatOptions;
use arrow_schema::{DataType, Field, Fields};

use super::field::{DIGITS_MAX, Kind};
use super::number::POWERS_OF_TEN;
use super::plan::{Column, Plan, Source, Step, View};
use super::segments::same_name;
use super::unflatten::FlatColumns;
use crate::metadata::PATTERN;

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
    /// By table: whether its list was made of numbered columns, and so has its full length in every row.
    pub is_padded: Vec<bool>,
    /// By leaf: whether the table has its column.
    is_present: Vec<bool>,
    /// Columns that no field takes.
    pub unused: Vec<String>,
}

fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, String> {
    crate::arrays::cast(array, to).map_err(|error| error.to_string())
}

impl Bound {
    pub fn new(plan: &Plan, fields: &Fields, arrays: &[ArrayRef]) -> Result<Bound, String> {
        let cells = plan.leaves.iter().map(|_| None).collect();
        let mut bound = Bound {
            cells,
            lists: vec![None; plan.table_count],
            is_padded: vec![false; plan.table_count],
            is_present: vec![false; plan.leaves.len()],
            unused: Vec::new(),
        };
        bound.columns(plan, &plan.columns, fields, arrays)?;
        match bound.lacking(plan, &plan.steps) {
            Some(name) => Err(format!(
                "the copybook needs a column {name}, or those of another definition of its bytes"
            )),
            None => Ok(bound),
        }
    }

    /// A field that has no column, where no other definition of its bytes has all of its own.
    fn lacking<'a>(&self, plan: &'a Plan, steps: &[Step]) -> Option<&'a str> {
        steps.iter().find_map(|step| match step {
            &Step::Run(run) => {
                let absent = plan.runs[run].leaves.iter().filter(|&&leaf| !self.is_present[leaf]);
                absent.map(|&leaf| &plan.leaves[leaf]).find(|leaf| !leaf.is_filler()).map(|leaf| leaf.name())
            }
            Step::Table(table) => self.lacking(plan, &table.steps),
            Step::Overlay { alternatives, .. }
                if alternatives.iter().any(|alternative| alternative.segments.is_some()) =>
            {
                alternatives.iter().find_map(|alternative| self.lacking(plan, &alternative.steps))
            }
            Step::Overlay { alternatives, .. } => {
                let named =
                    alternatives.iter().filter(|alternative| has_named_field(plan, &alternative.steps));
                let lacking: Option<Vec<_>> =
                    named.map(|alternative| self.lacking(plan, &alternative.steps)).collect();
                lacking?.first().copied()
            }
        })
    }

    fn columns(
        &mut self,
        plan: &Plan,
        columns: &[Column],
        fields: &Fields,
        arrays: &[ArrayRef],
    ) -> Result<(), String> {
        let mut used = vec![false; fields.len()];
        let mut flat = None;
        for (position, column) in columns.iter().enumerate() {
            let name = column.field.name();
            let is_it = |&index: &usize| fields.get(index).is_some_and(|field| same_name(field.name(), name));
            match std::iter::once(position).chain(0..fields.len()).find(is_it) {
                Some(index) => {
                    used[index] = true;
                    self.column(plan, column, &fields[index], &arrays[index])
                        .map_err(|why| format!("column {name}: {why}"))?;
                }
                None => {
                    let flat = flat.get_or_insert_with(|| FlatColumns::new(fields, arrays));
                    match flat.gather(column, name, "").map_err(|why| format!("column {name}: {why}"))? {
                        Some((field, array)) => {
                            self.mark_padded(column);
                            self.column(plan, column, &field, &array)
                                .map_err(|why| format!("column {name}: {why}"))?;
                        }
                        None if is_optional(plan, column) => {}
                        None => {
                            return Err(format!("the copybook needs a column {name}, which the table lacks"));
                        }
                    }
                }
            }
        }
        flat.iter().flat_map(|flat| &flat.used).for_each(|&index| used[index] = true);
        self.unused
            .extend(fields.iter().zip(used).filter(|(_, used)| !used).map(|(field, _)| field.name().clone()));
        Ok(())
    }

    fn mark_padded(&mut self, column: &Column) {
        match &column.source {
            Source::Leaf(_) => {}
            Source::List { table, item, .. } => {
                self.is_padded[*table] = true;
                self.mark_padded(item);
            }
            Source::Struct(members) => members.iter().for_each(|member| self.mark_padded(member)),
        }
    }

    fn column(&mut self, plan: &Plan, column: &Column, own: &Field, array: &ArrayRef) -> Result<(), String> {
        match (&column.source, array.data_type()) {
            (_, DataType::Null) => column.visit_leaves("", &mut |_, leaf| self.is_present[leaf] = true),
            (_, DataType::Dictionary(_, values)) => self.column(plan, column, own, &cast(array, values)?)?,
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
                Source::List { table, item, .. },
                DataType::List(field) | DataType::LargeList(field) | DataType::FixedSizeList(field, _),
            ) => {
                let list = cast(array, &DataType::LargeList(field.clone()))?.as_list::<i64>().clone();
                self.column(plan, item, field, list.values())?;
                self.lists[*table] = Some(list);
            }
            (&Source::Leaf(leaf), found) if !found.is_nested() => {
                self.is_present[leaf] = true;
                let pattern = own.metadata().get(PATTERN).filter(|_| found.is_temporal()).map(String::as_str);
                let text = || spelled(array, pattern);
                let exact = |scale| cast(array, &DataType::Decimal128(DIGITS_MAX as u8, scale));
                self.cells[leaf] = Some(match (&plan.leaves[leaf].kind, found) {
                    (Kind::Text { .. } | Kind::National | Kind::DoubleByte, _) => Cells::Text(text()?),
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
                        return self.column(plan, column, own, &cast(array, &DataType::Int8)?);
                    }
                    (Kind::Number(_), _) if found.is_integer() => {
                        Cells::Exact(exact(0)?.as_primitive::<Decimal128Type>().clone())
                    }
                    // Zeros are the usual way to say that there is no date.
                    (Kind::Number(_), _) if pattern.is_some() => {
                        Cells::Digits(text()?.iter().map(|date| date.or(Some("0"))).collect())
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

/// Values as text, with dates and times in `pattern`.
fn spelled(array: &dyn Array, pattern: Option<&str>) -> Result<LargeStringArray, String> {
    let format_options = FormatOptions::new().with_date_format(pattern).with_time_format(pattern);
    let format_options = format_options
        .with_timestamp_format(pattern)
        .with_timestamp_tz_format(pattern)
        .with_display_error(false);
    let text = arrow_cast::cast_with_options(
        array,
        &DataType::LargeUtf8,
        &CastOptions { safe: false, format_options },
    );
    Ok(text.map_err(|error| error.to_string())?.as_string::<i64>().clone())
}

fn has_named_field(plan: &Plan, steps: &[Step]) -> bool {
    steps.iter().any(|step| match step {
        &Step::Run(run) => plan.runs[run].leaves.iter().any(|&leaf| !plan.leaves[leaf].is_filler()),
        Step::Table(table) => has_named_field(plan, &table.steps),
        Step::Overlay { alternatives, .. } => {
            alternatives.iter().any(|alternative| has_named_field(plan, &alternative.steps))
        }
    })
}

/// FILLER, and one of several views of the same bytes, need no column.
fn is_optional(plan: &Plan, column: &Column) -> bool {
    match &column.source {
        &Source::Leaf(leaf) => plan.leaves[leaf].view != View::Sole || plan.leaves[leaf].is_filler(),
        Source::List { item, .. } => is_optional(plan, item),
        Source::Struct(columns) => columns.iter().all(|column| is_optional(plan, column)),
    }
}
