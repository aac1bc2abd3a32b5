//! Whether two values are the same, when their columns may have different types.

use std::sync::Arc;

use arrow_cast::{CastOptions, cast_with_options};
use arrow_ord::ord::make_comparator;
use boundlib::arrow_array::cast::AsArray;
use boundlib::arrow_array::types::{Decimal256Type, Float64Type};
use boundlib::arrow_array::{Array, ArrayRef, LargeStringArray};
use boundlib::arrow_schema::{ArrowError, DECIMAL256_MAX_PRECISION, DataType, SortOptions, TimeUnit};

use crate::plain::{canonical, plain, text_of};

/// Subtracting floats rounds, so that 1.01 less 1.0 is just over 0.01. This share of the tolerance allows for it.
const ROUNDING: f64 = 1e-6;

type Same = Box<dyn Fn(usize, usize) -> bool>;

/// The positions at which two arrays of one length differ.
pub(super) fn differing(left: &ArrayRef, right: &ArrayRef, tolerance: f64) -> Result<Vec<usize>, ArrowError> {
    let is_coded = |array: &ArrayRef| {
        matches!(array.data_type(), DataType::Dictionary(..) | DataType::RunEndEncoded(..))
    };
    if left.data_type() == right.data_type()
        && !is_coded(left)
        && !left.data_type().is_nested()
        && left == right
    {
        return Ok(Vec::new());
    }
    let same = sameness(&plain(left)?, &plain(right)?, tolerance)?;
    Ok((0..left.len()).filter(|&at| !same(at, at)).collect())
}

fn scale(kind: &DataType) -> i8 {
    use DataType::*;
    match kind {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => *scale,
        _ => 0,
    }
}

/// The type in which values of two plain types are compared. Values of different kinds are compared as text.
pub(super) fn common_type(left: &DataType, right: &DataType) -> DataType {
    use DataType::*;
    let moment = |kind: &DataType| match kind {
        Date32 => Some((TimeUnit::Second, false)),
        Date64 => Some((TimeUnit::Millisecond, false)),
        Timestamp(unit, zone) => Some((*unit, zone.is_some())),
        _ => None,
    };
    match (left, right, moment(left).zip(moment(right))) {
        _ if left == right => left.clone(),
        (Null, other, _) | (other, Null, _) => other.clone(),
        _ if left.is_numeric() && right.is_numeric() => match left.is_floating() || right.is_floating() {
            true => Float64,
            false => Decimal256(DECIMAL256_MAX_PRECISION, scale(left).max(scale(right))),
        },
        (_, _, Some((a, b))) if a.1 == b.1 => Timestamp(a.0.max(b.0), a.1.then(|| "+00:00".into())),
        (Time32(_) | Time64(_), Time32(_) | Time64(_), _) => Time64(TimeUnit::Nanosecond),
        (Duration(a), Duration(b), _) => Duration(*a.max(b)),
        (LargeBinary | FixedSizeBinary(_), LargeBinary | FixedSizeBinary(_), _) => LargeBinary,
        _ => LargeUtf8,
    }
}

/// A plain array in a common type. With `options.safe`, a value that it can't hold becomes null.
pub(super) fn in_common(
    array: &ArrayRef,
    common: &DataType,
    options: &CastOptions,
) -> Result<ArrayRef, ArrowError> {
    if common == &DataType::LargeUtf8 && array.data_type() != common {
        let texts = (0..array.len()).map(|row| text_of(array, row));
        return Ok(Arc::new(texts.collect::<Result<LargeStringArray, _>>()?));
    }
    canonical(cast_with_options(array, common, options)?)
}

fn sameness(left: &ArrayRef, right: &ArrayRef, tolerance: f64) -> Result<Same, ArrowError> {
    let same: Same = match (items(left)?, items(right)?, left.as_struct_opt(), right.as_struct_opt()) {
        (Some(ours), Some(theirs), ..) => {
            let (ours, theirs) = (ours.as_list::<i64>().clone(), theirs.as_list::<i64>().clone());
            let same = sameness(ours.values(), theirs.values(), tolerance)?;
            Box::new(move |a: usize, b: usize| {
                let (ours, theirs) = (&ours.offsets()[a..], &theirs.offsets()[b..]);
                ours[1] - ours[0] == theirs[1] - theirs[0]
                    && (ours[0]..ours[1]).zip(theirs[0]..).all(|(a, b)| same(a as usize, b as usize))
            })
        }
        (.., Some(ours), Some(theirs)) if ours.column_names() == theirs.column_names() => {
            let fields = ours.columns().iter().zip(theirs.columns()).map(|(a, b)| sameness(a, b, tolerance));
            let fields: Vec<Same> = fields.collect::<Result<_, _>>()?;
            Box::new(move |a, b| fields.iter().all(|same| same(a, b)))
        }
        _ => sameness_of_scalars(left, right, tolerance)?,
    };
    let (ours, theirs) = (left.logical_nulls(), right.logical_nulls());
    Ok(Box::new(move |a, b| {
        match (
            ours.as_ref().is_some_and(|nulls| nulls.is_null(a)),
            theirs.as_ref().is_some_and(|nulls| nulls.is_null(b)),
        ) {
            (false, false) => same(a, b),
            (a, b) => a == b,
        }
    }))
}

/// A list of any kind as a large list.
fn items(array: &ArrayRef) -> Result<Option<ArrayRef>, ArrowError> {
    match array.data_type() {
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            arrow_cast::cast(array, &DataType::LargeList(item.clone())).map(Some)
        }
        _ => Ok(None),
    }
}

/// For values that are not null.
fn sameness_of_scalars(left: &ArrayRef, right: &ArrayRef, tolerance: f64) -> Result<Same, ArrowError> {
    let (common, lenient) = (common_type(left.data_type(), right.data_type()), CastOptions::default());
    let (left, right) = (in_common(left, &common, &lenient)?, in_common(right, &common, &lenient)?);
    let compare = make_comparator(&left, &right, SortOptions::default())?;
    if tolerance == 0.0 || !common.is_numeric() {
        return Ok(Box::new(move |a, b| compare(a, b).is_eq()));
    }
    let reach = tolerance * (1.0 + ROUNDING);
    if common.is_floating() {
        let floats = |array| {
            arrow_cast::cast(array, &DataType::Float64).map(|all| all.as_primitive::<Float64Type>().clone())
        };
        let (left, right) = (floats(&left)?, floats(&right)?);
        return Ok(Box::new(move |a, b| {
            compare(a, b).is_eq() || (left.value(a) - right.value(b)).abs() <= reach
        }));
    }
    // Whole numbers and decimals are subtracted exactly: as floats, large ones would seem the same.
    let wide = DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale(&common));
    let units =
        |array| arrow_cast::cast(array, &wide).map(|all| all.as_primitive::<Decimal256Type>().clone());
    let (left, right, reach) = (units(&left)?, units(&right)?, reach * 10_f64.powi(scale(&common).into()));
    Ok(Box::new(move |a, b| {
        let difference = left.value(a).checked_sub(right.value(b)).and_then(|units| units.to_i128());
        left.is_valid(a)
            && right.is_valid(b)
            && difference.is_some_and(|units| units.unsigned_abs() as f64 <= reach)
    }))
}
