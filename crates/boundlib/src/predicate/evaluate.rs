//! Testing rows.

use std::ops::RangeInclusive;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, UInt64Array};
use arrow_buffer::{BooleanBuffer, i256};

use super::key::{self, Key, NumberVisitor, Ordinal, Strings};
use super::set::KeySet;
use super::{Place, Predicate, Test};
use crate::error::Result;

/// Up to this many stretches or values are each tried in turn, which beats a search among them.
const TRIED_MAX: usize = 6;

impl Predicate {
    /// Where it is true among `rows` rows. `column` gives each of its columns, in the declared type.
    pub fn test(&self, rows: usize, column: &dyn Fn(usize) -> Result<ArrayRef>) -> Result<BooleanBuffer> {
        let values = |place: &Place| place.within(&column(place.column)?);
        match self {
            Predicate::All(parts) => parts.iter().try_fold(BooleanBuffer::new_set(rows), |passed, part| {
                Ok(if passed.count_set_bits() == 0 { passed } else { &passed & &part.test(rows, column)? })
            }),
            Predicate::Any(parts) => parts.iter().try_fold(BooleanBuffer::new_unset(rows), |passed, part| {
                Ok(&passed | &part.test(rows, column)?)
            }),
            Predicate::Test(place, test) => Ok(test.of(&positions_or_values(&values(place)?))),
            Predicate::Pair(pair) => pair.test(&values(&pair.places[0])?, &values(&pair.places[1])?),
        }
    }
}

impl Place {
    /// Its values in its column, without runs. A field of a null struct is null.
    pub(super) fn within(&self, column: &ArrayRef) -> Result<ArrayRef> {
        self.fields.iter().try_fold(key::without_runs(column)?, |parent, &field| {
            let parent = key::spelled_out(&parent)?;
            let child = key::without_runs(parent.as_struct().column(field))?;
            if parent.null_count() == 0 {
                return Ok(child);
            }
            let rows = UInt64Array::new((0..parent.len() as u64).collect(), parent.nulls().cloned());
            Ok(arrow_select::take::take(&child, &rows, None)?)
        })
    }
}

pub(super) fn positions_or_values(array: &ArrayRef) -> ArrayRef {
    array.as_any_dictionary_opt().map_or_else(|| array.clone(), |coded| coded.keys().slice(0, array.len()))
}

impl Test {
    pub(super) fn of(&self, array: &ArrayRef) -> BooleanBuffer {
        let (rows, strings) = (array.len(), Strings::of(array));
        let (passed, passes_null) = match self {
            Test::Within { keys, passes_null } => {
                let passed = match strings {
                    _ if keys.edges.is_empty() => None,
                    Some(strings) => Some(test_strings(keys, strings, rows)),
                    None => key::visit_numbers(array, keys),
                };
                let uniform =
                    if keys.starts_inside { BooleanBuffer::new_set } else { BooleanBuffer::new_unset };
                (passed.unwrap_or_else(|| uniform(rows)), *passes_null)
            }
            Test::Like { pattern, is_negated } => {
                let text = |row| match array.as_string_opt::<i32>() {
                    Some(short) => short.value(row),
                    None => array.as_string::<i64>().value(row),
                };
                (BooleanBuffer::collect_bool(rows, |row| pattern.matches(text(row)) != *is_negated), false)
            }
        };
        match array.logical_nulls() {
            None => passed,
            Some(nulls) if passes_null => &passed | &!nulls.inner(),
            Some(nulls) => &passed & nulls.inner(),
        }
    }
}

fn test_strings(keys: &KeySet, strings: Strings, rows: usize) -> BooleanBuffer {
    let is_one_value = |pair: &[Key]| matches!(pair, [start, end] if start.next() == *end);
    if keys.edges.len() <= 2 * TRIED_MAX && keys.edges.chunks(2).all(is_one_value) {
        let values: Vec<&[u8]> = keys.edges.iter().step_by(2).map(Key::as_bytes).collect();
        return BooleanBuffer::collect_bool(rows, |row| {
            values.contains(&strings.get(row)) != keys.starts_inside
        });
    }
    BooleanBuffer::collect_bool(rows, |row| {
        let value = strings.get(row);
        keys.holds_after(keys.edges.partition_point(|edge| edge.as_bytes() <= value))
    })
}

impl KeySet {
    /// Its stretches of numbers, as far as they lie in `range`.
    pub(super) fn numbers_in(
        &self,
        range: RangeInclusive<i256>,
    ) -> impl Iterator<Item = RangeInclusive<i256>> {
        self.stretches().filter_map(move |(start, end)| {
            let first = start.map_or(i256::MIN, Key::as_number).max(*range.start());
            let last =
                end.map_or(Some(i256::MAX), |end| end.as_number().checked_sub(i256::ONE))?.min(*range.end());
            (first <= last).then_some(first..=last)
        })
    }
}

impl NumberVisitor for &KeySet {
    type Output = BooleanBuffer;

    fn visit<N: Copy, K: Ordinal>(self, values: &[N], key: impl Fn(N) -> K + Copy) -> BooleanBuffer {
        let stretches = self.numbers_in(K::LEAST.widen()..=K::GREATEST.widen());
        let stretches: Vec<_> =
            stretches.map(|keys| (K::narrow(*keys.start()), K::narrow(*keys.end()))).collect();
        if stretches.len() > TRIED_MAX {
            return BooleanBuffer::collect_bool(values.len(), |row| {
                let key = key(values[row]);
                let found = stretches.get(stretches.partition_point(|&(_, last)| last < key));
                found.is_some_and(|&(first, _)| first <= key)
            });
        }
        let within = |&(first, last): &(K, K)| {
            // Whole words, with no branch, so that the compiler can use vectors.
            let word = |values: &[N]| {
                let bits =
                    values.iter().map(|&value| u64::from((first <= key(value)) & (key(value) <= last)));
                bits.enumerate().fold(0, |word, (position, bit)| word | bit << position)
            };
            let (whole, rest) = values.as_chunks::<64>();
            let words = whole.iter().map(|values| word(values)).chain([word(rest)]).map(u64::to_le);
            BooleanBuffer::new(words.collect::<Vec<u64>>().into(), 0, values.len())
        };
        stretches
            .iter()
            .map(within)
            .reduce(|a, b| &a | &b)
            .unwrap_or_else(|| BooleanBuffer::new_unset(values.len()))
    }
}
