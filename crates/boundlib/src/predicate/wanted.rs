//! What a predicate asks of one column, in the terms that an index needs.

use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::make_array;
use arrow_array::{
    Array, ArrayRef, FixedSizeBinaryArray, Float64Array, LargeBinaryArray, UInt8Array, UInt64Array,
};
use arrow_buffer::{Buffer, i256};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::key::{self, Key, NAN_KEY, NumberVisitor, Ordinal, float_key, float_of};
use super::set::KeySet;
use super::{Predicate, Test};
use crate::error::Result;

/// Short stretches of whole numbers count as their values, since a list of neighbours becomes one.
const LISTED_NUMBERS_MAX: i128 = 64;

/// What every matching row holds in a column, which is never null. Values are of the column's type, without
/// runs or dictionaries.
pub(crate) enum Wanted {
    /// Distinct, unless a dictionary repeats them.
    Values(ArrayRef),
    /// Ascending. Each end is an array of one row.
    Ranges(Vec<(Bound<ArrayRef>, Bound<ArrayRef>)>),
}

impl Predicate {
    /// `None` if it allows `column` a null, or any value. `empty` is that column with no rows.
    pub fn wanted(&self, column: usize, empty: &ArrayRef) -> Result<Option<Wanted>> {
        let Some(keys) = self.required(column) else { return Ok(None) };
        let empty = key::without_runs(empty)?;
        if let Some(coded) = empty.as_any_dictionary_opt() {
            let all = i256::ZERO..=i256::from_i128(coded.values().len() as i128 - 1);
            let positions =
                keys.numbers_in(all).flat_map(|keys| u64::narrow(*keys.start())..=u64::narrow(*keys.end()));
            let values =
                arrow_select::take::take(coded.values(), &UInt64Array::from_iter_values(positions), None)?;
            return Ok(
                Some(Wanted::Values(key::spelled_out(&values)?)).filter(|_| values.logical_null_count() == 0)
            );
        }
        match key::visit_numbers(&empty, Limits) {
            _ if keys.edges.is_empty() => Ok(None),
            Some(limits) => wanted_numbers(&keys, limits, empty.data_type()).map(Some),
            None => wanted_bytes(&keys, empty.data_type()),
        }
    }

    fn required(&self, column: usize) -> Option<KeySet> {
        match self {
            Predicate::All(parts) => {
                let sets: Vec<_> = parts.iter().filter_map(|part| part.required(column)).collect();
                (!sets.is_empty()).then(|| KeySet::intersection(sets))
            }
            Predicate::Any(parts) => {
                parts.iter().map(|part| part.required(column)).collect::<Option<Vec<_>>>().map(KeySet::union)
            }
            Predicate::Test(place, Test::Within { keys, passes_null: false }) => {
                (place.column == column && place.fields.is_empty()).then(|| keys.clone())
            }
            _ => None,
        }
    }
}

/// Finds the keys that a column can hold.
struct Limits;

impl NumberVisitor for Limits {
    type Output = RangeInclusive<i256>;

    fn visit<N: Copy, K: Ordinal>(self, _: &[N], _: impl Fn(N) -> K + Copy) -> Self::Output {
        K::LEAST.widen()..=K::GREATEST.widen()
    }
}

fn wanted_numbers(keys: &KeySet, limits: RangeInclusive<i256>, data_type: &DataType) -> Result<Wanted> {
    let (limits, listed_max) = match data_type {
        DataType::Boolean => (i256::ZERO..=i256::ONE, LISTED_NUMBERS_MAX),
        floats if floats.is_floating() => (float_key(f64::NEG_INFINITY).widen()..=NAN_KEY.widen(), 1),
        _ => (limits, LISTED_NUMBERS_MAX),
    };
    let stretches: Vec<_> = keys.numbers_in(limits).collect();
    let count =
        |keys: &RangeInclusive<i256>| keys.end().checked_sub(*keys.start())?.to_i128()?.checked_add(1);
    if let Some(counts) = stretches
        .iter()
        .map(|keys| count(keys).filter(|&count| count <= listed_max))
        .collect::<Option<Vec<_>>>()
    {
        let each = |(keys, count): (&RangeInclusive<i256>, i128)| {
            let first = *keys.start();
            (0..count).map(move |step| first.wrapping_add(step.widen()))
        };
        return numbers_as(stretches.iter().zip(counts).flat_map(each).collect(), data_type)
            .map(Wanted::Values);
    }
    // An end between two narrow floats is rounded to one of them, and included, so no value is left out.
    let end = |key: &i256| numbers_as(vec![*key], data_type).map(Bound::Included);
    stretches
        .iter()
        .map(|keys| Ok((end(keys.start())?, end(keys.end())?)))
        .collect::<Result<_>>()
        .map(Wanted::Ranges)
}

fn numbers_as(keys: Vec<i256>, data_type: &DataType) -> Result<ArrayRef> {
    let array: ArrayRef = match data_type.primitive_width() {
        _ if data_type.is_floating() => {
            Arc::new(Float64Array::from_iter_values(keys.iter().map(|&key| float_of(i64::narrow(key)))))
        }
        None => Arc::new(UInt8Array::from_iter_values(keys.into_iter().map(u8::narrow))),
        Some(width) => {
            let bytes: Buffer =
                keys.iter().flat_map(|key| key.to_le_bytes().into_iter().take(width)).collect();
            make_array(
                ArrayData::builder(data_type.clone())
                    .len(keys.len())
                    .add_buffer(bytes)
                    .align_buffers(true)
                    .build()?,
            )
        }
    };
    Ok(arrow_cast::cast(&array, data_type)?)
}

fn wanted_bytes(keys: &KeySet, data_type: &DataType) -> Result<Option<Wanted>> {
    let width = if let DataType::FixedSizeBinary(width) = data_type { Some(*width) } else { None };
    let array = |values: Vec<&[u8]>| -> Result<ArrayRef> {
        Ok(match width {
            Some(width) => Arc::new(FixedSizeBinaryArray::try_new(width, values.concat().into(), None)?),
            None => arrow_cast::cast(&LargeBinaryArray::from_vec(values), data_type)?,
        })
    };
    let fits = |bytes: &[u8]| width.is_none_or(|width| bytes.len() == width as usize);
    if keys.stretches().all(|(start, end)| start.is_some() && start.map(Key::next).as_ref() == end) {
        let values = keys.edges.iter().step_by(2).map(Key::as_bytes).filter(|bytes| fits(bytes));
        return Ok(Some(Wanted::Values(array(values.collect())?)));
    }
    // The key after a value is that value and a zero, which a column of one width can't hold.
    let bound =
        |edge: Option<&Key>, at: fn(ArrayRef) -> Bound<ArrayRef>, after: fn(ArrayRef) -> Bound<ArrayRef>| {
            Result::<_>::Ok(match edge.map(Key::as_bytes) {
                Some(bytes) if fits(bytes) => at(array(vec![bytes])?),
                Some([bytes @ .., 0]) if fits(bytes) => after(array(vec![bytes])?),
                _ => Bound::Unbounded,
            })
        };
    if !keys
        .edges
        .iter()
        .map(Key::as_bytes)
        .all(|edge| fits(edge) || edge.strip_suffix(&[0]).is_some_and(fits))
    {
        return Ok(None);
    }
    let range = |(start, end)| {
        Ok((bound(start, Bound::Included, Bound::Excluded)?, bound(end, Bound::Excluded, Bound::Included)?))
    };
    keys.stretches().map(range).collect::<Result<_>>().map(|ranges| Some(Wanted::Ranges(ranges)))
}
