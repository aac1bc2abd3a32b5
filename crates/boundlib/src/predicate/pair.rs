//! Comparing two columns of the same row.

use std::cmp::Ordering;

use arrow_array::{Array, ArrayRef};
use arrow_buffer::{BooleanBuffer, NullBuffer, i256};
use arrow_schema::DataType;

use super::evaluate::positions_or_values;
use super::key::{self, Domain, Strings};
use super::{Comparison, Place};
use crate::error::Result;

pub(crate) struct Pair {
    pub(super) places: [Place; 2],
    pub(super) comparison: Comparison,
    pub(super) is_negated: bool,
    pub(super) common: Common,
}

/// The terms in which two columns are compared.
pub(super) enum Common {
    /// Their keys, each times its factor.
    Scaled([i256; 2]),
    Floats,
    Bytes,
    /// Positions among the same ordered categories.
    Categories,
}

impl Common {
    /// `None` for different kinds of value.
    pub fn of(left: &Domain, right: &Domain) -> Option<Common> {
        use Domain::*;
        let ticks = |a: &i128, b: &i128| Some(Common::Scaled([*a, *b].map(i256::from_i128)));
        match (left, right) {
            (Boolean, Boolean) => ticks(&1, &1),
            (Exact { scale: a }, Exact { scale: b }) => {
                let factor = |scale: &i8| i256::from_i128(10).checked_pow(a.max(b).abs_diff(*scale).into());
                Some(Common::Scaled([factor(a)?, factor(b)?]))
            }
            (Exact { .. } | Float { .. }, Exact { .. } | Float { .. }) => Some(Common::Floats),
            (Moment { zone: a, .. }, Moment { zone: b, .. }) if a.is_some() != b.is_some() => None,
            (Moment { tick_nanos: a, .. }, Moment { tick_nanos: b, .. })
            | (Time { tick_nanos: a }, Time { tick_nanos: b })
            | (Duration { tick_nanos: a }, Duration { tick_nanos: b }) => ticks(a, b),
            (Text | Binary, Text | Binary) => Some(Common::Bytes),
            _ => None,
        }
    }
}

impl Pair {
    pub(super) fn test(&self, left: &ArrayRef, right: &ArrayRef) -> Result<BooleanBuffer> {
        let comparable = |array: &ArrayRef| match self.common {
            Common::Categories => Ok(positions_or_values(array)),
            Common::Floats => Ok(arrow_cast::cast(&key::spelled_out(array)?, &DataType::Float64)?),
            Common::Scaled(_) | Common::Bytes => key::spelled_out(array),
        };
        let nulls = NullBuffer::union(left.logical_nulls().as_ref(), right.logical_nulls().as_ref());
        let (left, right) = (comparable(left)?, comparable(right)?);
        let passes = |ordering: Ordering| self.comparison.holds(ordering) != self.is_negated;
        let passed = if let (Some(a), Some(b)) = (Strings::of(&left), Strings::of(&right)) {
            BooleanBuffer::collect_bool(left.len(), |row| passes(a.get(row).cmp(b.get(row))))
        } else {
            let [mut a, mut b] = [&left, &right].map(|array| key::numbers(array).unwrap_or_default());
            if let Common::Scaled([first, second]) = self.common
                && first != second
            {
                scale(&mut a, first);
                scale(&mut b, second);
            }
            BooleanBuffer::collect_bool(left.len(), |row| passes(a.get(row).cmp(&b.get(row))))
        };
        Ok(nulls.map_or(passed.clone(), |nulls| &passed & nulls.inner()))
    }
}

/// What overflows is beyond every key of the other column.
fn scale(keys: &mut [i256], factor: i256) {
    for key in keys {
        *key = key.checked_mul(factor).unwrap_or(if key.is_negative() { i256::MIN } else { i256::MAX });
    }
}
