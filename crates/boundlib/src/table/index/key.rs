//! Keys: a row's values in the indexed columns, as a number or as bytes that sort as the values do.

use std::cmp::Ordering;
use std::hash::Hash;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, Float64Type, UInt64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, LargeBinaryArray};
use arrow_buffer::{NullBuffer, ScalarBuffer, i256};
use arrow_schema::DataType;
use smallvec::SmallVec;

use super::numbers::Numbers;
use crate::error::Result;
use crate::table::Value;
use crate::table::cast::strict_cast;
use crate::wire::{Put, Reader};

const SIGN_BIT: u64 = 1 << 63;

// Each value of a long key starts with a tag. That of a number says its sign and how many bytes follow.
const NULL: u8 = 0;
const BYTES: u8 = 1;
const ZERO: u8 = 0x80;
const ABOVE_ALL_TAGS: u8 = 0xff;

/// Where more values follow, bytes end with two zeros, and each zero among them is followed by this.
const ESCAPE: u8 = 0xff;

/// One value of a key.
#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    Null,
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Wide(i256),
    Bytes(&'a [u8]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Signed,
    Unsigned,
    Float,
    Wide,
    Bytes,
}

/// The type of the values behind categories and runs.
pub(in crate::table) fn plain_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::RunEndEncoded(_, values) => plain_type(values.data_type()),
        plain => plain,
    }
}

impl Class {
    /// `None` for a type that can't be part of a key.
    pub fn of(data_type: &DataType) -> Option<Class> {
        use DataType::*;
        Some(match plain_type(data_type) {
            Null | Int8 | Int16 | Int32 | Int64 | Decimal32(..) | Decimal64(..) => Class::Signed,
            Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..) | Duration(_) => Class::Signed,
            Boolean | UInt8 | UInt16 | UInt32 | UInt64 => Class::Unsigned,
            Float16 | Float32 | Float64 => Class::Float,
            Decimal128(..) | Decimal256(..) => Class::Wide,
            Utf8 | LargeUtf8 | Binary | LargeBinary | FixedSizeBinary(_) => Class::Bytes,
            _ => return None,
        })
    }
}

/// All zeros are one key, and so are all NaNs.
pub(in crate::table) fn canonical(float: f64) -> f64 {
    if float.is_nan() { f64::NAN.copysign(1.0) } else { float + 0.0 }
}

impl<'a> Part<'a> {
    /// `value` as one of a column of this type, or `None` if it is of another kind. A number that the column
    /// can't hold is null, which equals no key.
    pub fn of(value: Value<'a>, data_type: &DataType) -> Option<Part<'a>> {
        use DataType::*;
        type Half = <Float16Type as ArrowPrimitiveType>::Native;
        let whole = |number: i128| match Class::of(data_type)? {
            _ if plain_type(data_type).is_decimal() || plain_type(data_type) == &Boolean => None,
            Class::Signed => Some(number.try_into().map_or(Part::Null, Part::Signed)),
            Class::Unsigned => Some(number.try_into().map_or(Part::Null, Part::Unsigned)),
            Class::Float if number as f64 as i128 == number => Some(Part::Float(number as f64)),
            Class::Float => Some(Part::Null),
            Class::Wide | Class::Bytes => None,
        };
        let narrowed = |wide: f64, narrow: f64| match narrow.is_finite() == wide.is_finite() {
            true => Part::Float(narrow),
            false => Part::Null,
        };
        Some(match (value, plain_type(data_type)) {
            (Value::Null, _) | (_, Null) => Part::Null,
            (Value::Int(number), _) => whole(number.into())?,
            (Value::UInt(number), _) => whole(number.into())?,
            (Value::Bool(flag), Boolean) => Part::Unsigned(flag.into()),
            (Value::Float(number), Float64) => Part::Float(number),
            (Value::Float(number), Float32) => narrowed(number, f64::from(number as f32)),
            (Value::Float(number), Float16) => narrowed(number, Half::from_f64(number).into()),
            (Value::Str(text), Utf8 | LargeUtf8) => Part::Bytes(text.as_bytes()),
            (Value::Bytes(bytes), Binary | LargeBinary | FixedSizeBinary(_)) => Part::Bytes(bytes),
            _ => return None,
        })
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Part::Null)
    }

    #[inline]
    fn word(self) -> u64 {
        match self {
            Part::Signed(number) => number as u64 ^ SIGN_BIT,
            Part::Unsigned(number) => number,
            Part::Float(number) => match canonical(number).to_bits() {
                bits if bits & SIGN_BIT == 0 => bits | SIGN_BIT,
                bits => !bits,
            },
            Part::Null | Part::Wide(_) | Part::Bytes(_) => unreachable!("only a long key holds these"),
        }
    }
}

enum Values {
    Signed(ScalarBuffer<i64>),
    Unsigned(ScalarBuffer<u64>),
    Float(ScalarBuffer<f64>),
    Wide(ScalarBuffer<i128>),
    Widest(ScalarBuffer<i256>),
    Bytes(LargeBinaryArray),
}

/// An array of a type that has a [`Class`], as parts of keys.
pub(super) struct Parts {
    values: Values,
    nulls: Option<NullBuffer>,
}

impl Parts {
    pub fn new(array: &ArrayRef) -> Result<Parts> {
        fn raw<T: arrow_buffer::ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
            let data = array.to_data();
            ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
        }
        fn widened<T: arrow_buffer::ArrowNativeType + Into<i64>>(array: &ArrayRef) -> Values {
            Values::Signed(raw::<T>(array).iter().map(|&number| number.into()).collect())
        }
        let array = &strict_cast(array, plain_type(array.data_type()))?;
        let values = match (Class::of(array.data_type()), array.data_type().primitive_width()) {
            (Some(Class::Signed), Some(1)) => widened::<i8>(array),
            (Some(Class::Signed), Some(2)) => widened::<i16>(array),
            (Some(Class::Signed), Some(4)) => widened::<i32>(array),
            (Some(Class::Signed), Some(_)) => Values::Signed(raw(array)),
            (Some(Class::Signed), None) => Values::Signed(Vec::new().into()),
            (Some(Class::Wide), Some(16)) => Values::Wide(raw(array)),
            (Some(Class::Wide), _) => Values::Widest(raw(array)),
            (Some(Class::Unsigned), _) => Values::Unsigned(
                strict_cast(array, &DataType::UInt64)?.as_primitive::<UInt64Type>().values().clone(),
            ),
            (Some(Class::Float), _) => Values::Float(
                strict_cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().values().clone(),
            ),
            (Some(Class::Bytes) | None, _) => {
                Values::Bytes(strict_cast(array, &DataType::LargeBinary)?.as_binary().clone())
            }
        };
        Ok(Parts { values, nulls: array.logical_nulls() })
    }

    #[inline]
    pub fn get(&self, row: usize) -> Part<'_> {
        match &self.values {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => Part::Null,
            Values::Signed(values) => Part::Signed(values[row]),
            Values::Unsigned(values) => Part::Unsigned(values[row]),
            Values::Float(values) => Part::Float(values[row]),
            Values::Wide(values) => Part::Wide(i256::from_i128(values[row])),
            Values::Widest(values) => Part::Wide(values[row]),
            Values::Bytes(values) => Part::Bytes(values.value(row)),
        }
    }
}

/// A key and the id of a row that has it. An index holds them in this order.
pub(super) type Entry<K> = (K, u64);

/// The key of one column whose values fit in 64 bits.
pub(super) type Word = u64;

/// Any other key.
pub(super) type Long = SmallVec<[u8; 24]>;

pub(super) trait Key: Clone + Ord + Hash + Send + Sync + 'static {
    /// The keys of a block, as they are stored.
    type Stored<'a>;

    /// The least key, of an index of `columns` columns, that starts with `parts`. The first is not null.
    fn new(parts: &[Part], columns: usize) -> Self;

    /// The greatest one.
    fn last(parts: &[Part], columns: usize) -> Self;

    fn size_bytes(&self) -> usize;

    /// The order of entries, in the way that sorts quickest.
    fn order(a: &Entry<Self>, b: &Entry<Self>) -> Ordering {
        a.cmp(b)
    }

    fn write(entries: &[Entry<Self>], out: &mut Vec<u8>);

    fn read<'a>(reader: &mut Reader<'a>, count: usize) -> Result<Self::Stored<'a>>;

    fn get(stored: &Self::Stored<'_>, index: usize) -> Self;
}

impl Key for Word {
    type Stored<'a> = Numbers<'a>;

    #[inline]
    fn new(parts: &[Part], _: usize) -> Word {
        parts.first().map_or(Word::MIN, |part| part.word())
    }

    fn last(parts: &[Part], _: usize) -> Word {
        parts.first().map_or(Word::MAX, |part| part.word())
    }

    fn size_bytes(&self) -> usize {
        size_of::<Word>()
    }

    #[inline]
    fn order(a: &Entry<Word>, b: &Entry<Word>) -> Ordering {
        let whole = |&(key, id): &Entry<Word>| u128::from(key) << u64::BITS | u128::from(id);
        whole(a).cmp(&whole(b))
    }

    fn write(entries: &[Entry<Word>], out: &mut Vec<u8>) {
        Numbers::write(entries.iter().map(|entry| entry.0), out);
    }

    #[inline]
    fn read<'a>(reader: &mut Reader<'a>, count: usize) -> Result<Numbers<'a>> {
        Numbers::read(reader, count)
    }

    #[inline]
    fn get(stored: &Numbers, index: usize) -> Word {
        stored.get(index)
    }
}

/// The start that a block's keys share, and the rest of each.
pub(super) struct Suffixes<'a> {
    prefix: &'a [u8],
    ends: Numbers<'a>,
    bytes: &'a [u8],
}

/// The fewest of a number's big-endian bytes that say what it is, given its sign.
fn push_number(key: &mut Long, bytes: &[u8], is_negative: bool) {
    let padding = if is_negative { u8::MAX } else { 0 };
    let digits = &bytes[bytes.iter().take_while(|&&byte| byte == padding).count()..];
    key.push(if is_negative { ZERO - 1 - digits.len() as u8 } else { ZERO + digits.len() as u8 });
    key.extend_from_slice(digits);
}

impl Key for Long {
    type Stored<'a> = Suffixes<'a>;

    fn new(parts: &[Part], columns: usize) -> Long {
        let mut key = Long::new();
        for (position, part) in parts.iter().enumerate() {
            match *part {
                Part::Null => key.push(NULL),
                Part::Signed(number) => push_number(&mut key, &number.to_be_bytes(), number < 0),
                Part::Wide(number) => push_number(&mut key, &number.to_be_bytes(), number.is_negative()),
                Part::Unsigned(_) | Part::Float(_) => {
                    push_number(&mut key, &part.word().to_be_bytes(), false)
                }
                Part::Bytes(bytes) if position + 1 == columns => {
                    key.reserve_exact(1 + bytes.len());
                    key.push(BYTES);
                    key.extend_from_slice(bytes);
                }
                Part::Bytes(bytes) => {
                    key.push(BYTES);
                    for piece in bytes.split_inclusive(|&byte| byte == 0) {
                        key.extend_from_slice(piece);
                        key.extend(piece.ends_with(&[0]).then_some(ESCAPE));
                    }
                    key.extend_from_slice(&[0, 0]);
                }
            }
        }
        key
    }

    fn last(parts: &[Part], columns: usize) -> Long {
        let mut key = <Long as Key>::new(parts, columns);
        key.extend((parts.len() < columns).then_some(ABOVE_ALL_TAGS));
        key
    }

    fn size_bytes(&self) -> usize {
        self.len()
    }

    fn write(entries: &[Entry<Long>], out: &mut Vec<u8>) {
        let mut prefix = entries.first().map_or(&[][..], |entry| &entry.0);
        for (key, _) in entries {
            if !key.starts_with(prefix) {
                prefix = &prefix[..prefix.iter().zip(key).take_while(|(a, b)| a == b).count()];
            }
        }
        out.put_bytes(prefix);
        let mut end = 0;
        let mut end_of = |(key, _): &Entry<Long>| {
            end += (key.len() - prefix.len()) as u64;
            end
        };
        Numbers::write(entries.iter().map(&mut end_of).collect::<Vec<_>>().into_iter(), out);
        out.put_varint(end);
        entries.iter().for_each(|(key, _)| out.extend_from_slice(&key[prefix.len()..]));
    }

    fn read<'a>(reader: &mut Reader<'a>, count: usize) -> Result<Suffixes<'a>> {
        Ok(Suffixes { prefix: reader.bytes()?, ends: Numbers::read(reader, count)?, bytes: reader.bytes()? })
    }

    fn get(stored: &Suffixes, index: usize) -> Long {
        let start = index.checked_sub(1).map_or(0, |before| stored.ends.get(before));
        let suffix = stored.bytes.get(start as usize..stored.ends.get(index) as usize).unwrap_or_default();
        let mut key = Long::with_capacity(stored.prefix.len() + suffix.len());
        key.extend_from_slice(stored.prefix);
        key.extend_from_slice(suffix);
        key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_ascending(parts: &[Part]) {
        let alone = parts.iter().map(|&part| <Long as Key>::new(&[part], 1));
        assert!(alone.is_sorted_by(|a, b| a < b));
        // Whatever follows a value must not change its place.
        let bounds = parts.iter().flat_map(|&part| {
            [Part::Null, Part::Signed(i64::MAX)].map(|next| <Long as Key>::new(&[part, next], 2))
        });
        assert!(bounds.is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn keys_sort_as_their_values_do() {
        let signed = [i64::MIN, -257, -256, -2, -1, 0, 1, 255, 256, i64::MAX].map(Part::Signed);
        let floats =
            [f64::NEG_INFINITY, -1.5, -1e-300, 0.0, 1e-300, f64::INFINITY, f64::NAN].map(Part::Float);
        for parts in [&signed[..], &floats] {
            assert_ascending(parts);
            assert!(parts.iter().map(|part| part.word()).is_sorted_by(|a, b| a < b));
        }
        assert_ascending(&[i256::MIN, i256::MINUS_ONE, i256::ZERO, i256::MAX].map(Part::Wide));
        assert_ascending(
            &[&b""[..], b"\0", b"\0\0", b"\0\xff", b"a", b"a\0", b"ab", b"\xff"].map(Part::Bytes),
        );
        assert_eq!(Part::Float(-0.0).word(), Part::Float(0.0).word());
        assert_eq!(Part::Float(-f64::NAN).word(), Part::Float(f64::NAN).word());
    }
}
