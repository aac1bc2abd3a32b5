//! The least and the greatest of a column's values, at about the speed of memory: every bulk write pays for this.

use std::ops::Range;

use arrow_array::Array;
use arrow_schema::DataType;

use super::key::{self, Key, NAN_KEY, NumberVisitor, Ordinal, Strings};
use crate::vector;

/// Strings are compared this many bytes at a time, which with their length fill a word.
const WINDOW_BYTES: usize = 7;

/// Bounds of strings go on until they have this many bytes past the start that all the strings share.
const TELLING_BYTES: usize = 3;

/// They look no further than this for the end of that start.
const SHARED_BYTES_MAX: usize = 128;

/// Both ends are included. `None` is no limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Reach {
    pub low: Option<Key>,
    pub high: Option<Key>,
}

impl Reach {
    fn of_numbers((low, high): (impl Ordinal, impl Ordinal)) -> Reach {
        Reach { low: Some(Key::Number(low.widen())), high: Some(Key::Number(high.widen())) }
    }
}

/// Where the `valid` rows' values lie, if there are any but NaNs, and whether there are NaNs. Those are kept apart,
/// or one would take away the upper bound.
pub(super) fn of(array: &dyn Array, valid: &[Range<usize>]) -> (Option<Reach>, bool) {
    if valid.is_empty() {
        return (None, false);
    }
    if let Some(reach) = Strings::of(array)
        .map(|strings| of_strings(strings, valid))
        .or_else(|| of_small_decimals(array, valid))
    {
        return (Some(reach), false);
    }
    let extremes = Extremes { valid, is_floating: array.data_type().is_floating() };
    key::visit_numbers(array, extremes).unwrap_or((Some(Reach::default()), false))
}

struct Extremes<'a> {
    valid: &'a [Range<usize>],
    is_floating: bool,
}

impl NumberVisitor for Extremes<'_> {
    type Output = (Option<Reach>, bool);

    fn visit<N: Copy, K: Ordinal>(self, values: &[N], key: impl Fn(N) -> K + Copy) -> Self::Output {
        let (mut low, mut high) = (K::GREATEST, K::LEAST);
        vector::widest(
            #[inline(always)]
            || {
                for rows in self.valid {
                    let (mut least, mut most) = (low, high);
                    for &value in &values[rows.clone()] {
                        (least, most) = (least.min(key(value)), most.max(key(value)));
                    }
                    (low, high) = (least, most);
                }
            },
        );
        if !self.is_floating || high.widen() != NAN_KEY.widen() {
            return (Some(Reach::of_numbers((low, high))), false);
        }
        let keys = self.valid.iter().flat_map(|rows| &values[rows.clone()]).map(|&value| key(value));
        (keys.filter(|&key| key != high).max().map(|high| Reach::of_numbers((low, high))), true)
    }
}

/// `None` unless the array has 128-bit decimals that all fit in 64, which vector units can compare.
fn of_small_decimals(array: &dyn Array, valid: &[Range<usize>]) -> Option<Reach> {
    let data = matches!(array.data_type(), DataType::Decimal128(..)).then(|| array.to_data())?;
    let values = &data.buffers()[0].typed_data::<i64>().as_chunks::<2>().0[data.offset()..];
    let (low, high, strays) = vector::widest(
        #[inline(always)]
        || {
            let (mut low, mut high, mut strays) = (i64::MAX, i64::MIN, 0);
            for rows in valid {
                for &[word, upper] in &values[rows.clone()] {
                    (low, high, strays) = (low.min(word), high.max(word), strays | upper ^ word >> 63);
                }
            }
            (low, high, strays)
        },
    );
    (strays == 0).then(|| Reach::of_numbers((low, high)))
}

/// Up to `WINDOW_BYTES` of a string, then how many there are, or one more if it goes on. It sorts as they do.
#[inline(always)]
fn window(data: &[u8], start: usize, end: usize) -> u64 {
    #[cold]
    fn last_word(data: &[u8], start: usize) -> u64 {
        data.iter().skip(start).zip((0..8).rev()).map(|(&byte, at)| u64::from(byte) << (8 * at)).sum()
    }
    /// By length.
    const MASKS: [u64; WINDOW_BYTES + 2] = {
        let (mut masks, mut length) = ([!0xff; WINDOW_BYTES + 2], 0);
        while length < WINDOW_BYTES {
            masks[length] = !(u64::MAX >> (8 * length));
            length += 1;
        }
        masks
    };
    let word = match data.get(start..).and_then(<[u8]>::first_chunk) {
        Some(bytes) => u64::from_be_bytes(*bytes),
        None => last_word(data, start),
    };
    let length = end.wrapping_sub(start).min(WINDOW_BYTES + 1);
    word & MASKS[length] | length as u64
}

fn of_strings(strings: Strings, valid: &[Range<usize>]) -> Reach {
    let mut shared = Vec::new();
    loop {
        let (data, mut extremes) = (&strings.data[shared.len()..], (u64::MAX, 0));
        let skipped = shared.len();
        for rows in valid {
            extremes = strings.fold_spans(rows.clone(), extremes, |(low, high), span| {
                let word = window(data, span.start, span.end - skipped);
                (word.min(low), word.max(high))
            });
        }
        let [(low, low_length), (high, high_length)] = [extremes.0, extremes.1]
            .map(|word| (word.to_be_bytes(), (word as u8 as usize).min(WINDOW_BYTES)));
        let is_cut = usize::from(high[WINDOW_BYTES]) > WINDOW_BYTES;
        let common = low[..low_length].iter().zip(&high[..high_length]).take_while(|(a, b)| a == b).count();
        if common + TELLING_BYTES > WINDOW_BYTES && shared.len() < SHARED_BYTES_MAX {
            shared.extend(&low[..common]);
            continue;
        }
        let (low, mut high) =
            ([&shared, &low[..low_length]].concat(), [&shared, &high[..high_length]].concat());
        if is_cut {
            // The least string above all that start so.
            while high.pop_if(|byte| *byte == u8::MAX).is_some() {}
            high.last_mut().into_iter().for_each(|byte| *byte += 1);
        }
        return Reach {
            low: Some(Key::Bytes(low)),
            high: (!is_cut || !high.is_empty()).then_some(Key::Bytes(high)),
        };
    }
}
