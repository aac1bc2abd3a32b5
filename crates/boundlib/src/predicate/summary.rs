//! What is known of one column in a run of rows, and what that tells of a predicate there.

use std::ops::Range;

use arrow_array::{Array, ArrayRef, downcast_run_array};
use arrow_buffer::i256;
use arrow_schema::DataType;

use super::extremes::{self, Reach};
use super::key::{Key, NAN_KEY, Strings};
use super::{Predicate, Test};
use crate::error::Result;
use crate::wire::{Put, Reader};

const HAS_NULL: u8 = 1;
const HAS_NAN: u8 = 2;
const HAS_VALUE: u8 = 4;
const HAS_LOW: u8 = 8;
const HAS_HIGH: u8 = 16;
const IS_BYTES: u8 = 32;

/// Every claim here may be wider than the truth, and none narrower.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    has_null: bool,
    has_nan: bool,
    /// Where the other values lie, if there are any.
    values: Option<Reach>,
}

/// What a predicate may be of the rows of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    NoneMatch,
    Unknown,
    AllMatch,
}

impl Summary {
    pub fn unknown() -> Summary {
        Summary { has_null: true, has_nan: true, values: Some(Reach::default()) }
    }

    /// `array` is in its stored type, so a dictionary's bounds are those of its positions.
    pub fn of(array: &ArrayRef) -> Summary {
        let array = values_of_runs(array);
        if let DataType::Union(..) = array.data_type() {
            // Its nulls may lie in a dictionary's values, which are not here.
            return Summary::unknown();
        }
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let valid: Vec<Range<usize>> = match &nulls {
            Some(nulls) => nulls.valid_slices().map(|(start, end)| start..end).collect(),
            None => Some(0..array.len()).filter(|rows| !rows.is_empty()).into_iter().collect(),
        };
        let (values, has_nan) = extremes::of(&array, &valid);
        Summary { has_null: nulls.is_some(), has_nan, values }
    }

    /// Whether it leaves out none of the array's rows.
    pub fn is_true_of(&self, array: &ArrayRef) -> bool {
        let (array, mut widened) = (values_of_runs(array), self.clone());
        widened.include(Summary::of(&array));
        let (Some(strings), Some(Reach { low, high })) = (Strings::of(&array), &self.values) else {
            return widened == *self;
        };
        // Bounds of strings are cut short, and where depends on which rows were measured together.
        let is_within = |value: &[u8]| {
            low.as_ref().is_none_or(|low| matches!(low, Key::Bytes(low) if low[..] <= *value))
                && high.as_ref().is_none_or(|high| matches!(high, Key::Bytes(high) if *value <= high[..]))
        };
        widened == *self
            || (widened.has_null == self.has_null
                && (0..array.len()).all(|row| array.is_null(row) || is_within(strings.get(row))))
    }

    /// Widens this to be true of the rows of `other` too.
    pub fn include(&mut self, other: Summary) {
        self.has_null |= other.has_null;
        self.has_nan |= other.has_nan;
        self.values = match (self.values.take(), other.values) {
            (Some(a), Some(b)) => {
                Some(Reach { low: a.low.min(b.low), high: a.high.zip(b.high).map(|(a, b)| a.max(b)) })
            }
            (a, b) => a.or(b),
        };
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let (low, high) =
            self.values.as_ref().map_or((None, None), |reach| (reach.low.as_ref(), reach.high.as_ref()));
        let flags = [
            (self.has_null, HAS_NULL),
            (self.has_nan, HAS_NAN),
            (self.values.is_some(), HAS_VALUE),
            (low.is_some(), HAS_LOW),
            (high.is_some(), HAS_HIGH),
            (matches!(low.or(high), Some(Key::Bytes(_))), IS_BYTES),
        ];
        out.push(flags.iter().filter(|flag| flag.0).map(|flag| flag.1).sum());
        for key in low.into_iter().chain(high) {
            match key {
                Key::Bytes(bytes) => out.put_bytes(bytes),
                Key::Number(number) => {
                    let (bytes, fill) = (number.to_le_bytes(), sign_fill(number.to_le_bytes().last()));
                    let used = bytes.iter().rposition(|&byte| byte != fill).map_or(0, |last| last + 1);
                    out.put_bytes(&bytes[..used + usize::from(sign_fill(bytes[..used].last()) != fill)]);
                }
            }
        }
    }

    pub fn decode(reader: &mut Reader) -> Result<Summary> {
        let flags = reader.u8()?;
        let mut key = |flag: u8| {
            if flags & flag == 0 {
                return Ok(None);
            }
            let bytes = reader.bytes()?;
            if flags & IS_BYTES != 0 {
                return Ok(Some(Key::Bytes(bytes.into())));
            }
            let mut whole = [sign_fill(bytes.last()); size_of::<i256>()];
            whole.get_mut(..bytes.len()).ok_or_else(|| reader.malformed())?.copy_from_slice(bytes);
            Result::<_>::Ok(Some(Key::Number(i256::from_le_bytes(whole))))
        };
        let reach = Reach { low: key(HAS_LOW)?, high: key(HAS_HIGH)? };
        let values = (flags & HAS_VALUE != 0).then_some(reach);
        Ok(Summary { has_null: flags & HAS_NULL != 0, has_nan: flags & HAS_NAN != 0, values })
    }

    fn verdict(&self, test: &Test) -> Verdict {
        let Test::Within { keys, passes_null } = test else { return Verdict::Unknown };
        let uniform = |passes: bool| if passes { Verdict::AllMatch } else { Verdict::NoneMatch };
        let values = self.values.as_ref().map(|Reach { low, high }| {
            let below = low.as_ref().map_or(0, |low| keys.edges_up_to(low));
            let above = high.as_ref().map_or(keys.edges.len(), |high| keys.edges_up_to(high));
            if below == above { uniform(keys.holds_after(below)) } else { Verdict::Unknown }
        });
        let nan = self.has_nan.then(|| uniform(keys.holds_after(keys.edges_up_to(&Key::number(NAN_KEY)))));
        let verdicts = [values, nan, self.has_null.then(|| uniform(*passes_null))].into_iter().flatten();
        verdicts.reduce(|a, b| if a == b { a } else { Verdict::Unknown }).unwrap_or(Verdict::Unknown)
    }
}

impl Predicate {
    /// `summary` gives what is known of each of its columns.
    pub fn verdict<'a>(&self, summary: &dyn Fn(usize) -> Option<&'a Summary>) -> Verdict {
        match self {
            Predicate::All(parts) => {
                parts.iter().map(|part| part.verdict(summary)).min().unwrap_or(Verdict::AllMatch)
            }
            Predicate::Any(parts) => {
                parts.iter().map(|part| part.verdict(summary)).max().unwrap_or(Verdict::NoneMatch)
            }
            Predicate::Test(place, test) if place.fields.is_empty() => {
                summary(place.column).map_or(Verdict::Unknown, |summary| summary.verdict(test))
            }
            _ => Verdict::Unknown,
        }
    }
}

/// A run has the bounds of its one value, however long it is.
fn values_of_runs(array: &ArrayRef) -> ArrayRef {
    let whole = array.as_ref();
    downcast_run_array!(whole => values_of_runs(&whole.values_slice()), _ => array.clone())
}

/// The byte that extends a two's complement number whose highest byte is this.
fn sign_fill(highest: Option<&u8>) -> u8 {
    if highest.is_some_and(|&byte| (byte as i8) < 0) { u8::MAX } else { 0 }
}
