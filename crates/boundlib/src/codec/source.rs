//! One Arrow array, ready to have any range of it measured and written into a page.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, UInt32Array, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::bits::{end_width, write_bits, write_ends};
use super::physical::Physical;
use super::view::Cell;
use crate::error::{Error, Result};

pub(super) struct Source {
    /// Only if there are nulls.
    pub nulls: Option<NullBuffer>,
    pub body: Body,
}

pub(super) enum Body {
    Null,
    Bool(BooleanBuffer),
    Fixed {
        bytes: Buffer,
        width: usize,
    },
    Bytes {
        offsets: Offsets,
        bytes: Buffer,
    },
    List {
        offsets: Offsets,
        child: Box<Source>,
    },
    FixedList {
        length: usize,
        child: Box<Source>,
    },
    Struct(Vec<Source>),
    /// Each child of a dense union comes with the rows that use it, and holds their values in order.
    Union {
        type_ids: Buffer,
        children: Vec<(Option<Vec<usize>>, Source)>,
    },
    Runs {
        ends: Vec<usize>,
        child: Box<Source>,
    },
}

#[derive(Clone)]
pub(super) enum Offsets {
    Small(ScalarBuffer<i32>),
    Large(ScalarBuffer<i64>),
}

impl Offsets {
    fn new(data: &ArrayData, large: bool) -> Offsets {
        let (buffer, count) = (data.buffers()[0].clone(), data.len() + 1);
        match large {
            _ if data.is_empty() => Offsets::Small(vec![0].into()),
            true => Offsets::Large(ScalarBuffer::new(buffer, data.offset(), count)),
            false => Offsets::Small(ScalarBuffer::new(buffer, data.offset(), count)),
        }
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        match self {
            Offsets::Small(all) => all.len() - 1,
            Offsets::Large(all) => all.len() - 1,
        }
    }

    #[inline]
    pub fn span(&self, rows: &Range<usize>) -> Range<usize> {
        match self {
            Offsets::Small(offsets) => offsets[rows.start] as usize..offsets[rows.end] as usize,
            Offsets::Large(offsets) => offsets[rows.start] as usize..offsets[rows.end] as usize,
        }
    }

    fn size(&self, rows: &Range<usize>) -> usize {
        1 + rows.len() * end_width(self.span(rows).len())
    }

    fn write(&self, rows: &Range<usize>, out: &mut [u8]) -> usize {
        let (span, ends) = (self.span(rows), rows.start + 1..rows.end + 1);
        let relative = |end: usize| end.wrapping_sub(span.start);
        match self {
            Offsets::Small(all) => {
                write_ends(all[ends].iter().map(|&end| relative(end as usize)), span.len(), out)
            }
            Offsets::Large(all) => {
                write_ends(all[ends].iter().map(|&end| relative(end as usize)), span.len(), out)
            }
        }
    }
}

/// The values of an array whose physical type is `Fixed`.
pub(super) fn fixed_values(array: &dyn Array) -> &Buffer {
    arrow_array::downcast_primitive_array!(array => array.values().inner(), _ => array.as_fixed_size_binary().values())
}

impl Source {
    pub fn new(array: &dyn Array, physical: &Physical) -> Result<Source> {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
        let count = array.len();
        let boxed = |array: &ArrayRef, physical| Source::new(array, physical).map(Box::new);
        let body = match physical {
            Physical::Null => Body::Null,
            Physical::Bool => {
                let values = array.as_boolean().values();
                Body::Bool(nulls.as_ref().map_or_else(|| values.clone(), |nulls| values & nulls.inner()))
            }
            &Physical::Fixed { width, .. } => {
                Body::Fixed { bytes: fixed_values(array).slice_with_length(0, count * width), width }
            }
            &Physical::Bytes { large } => {
                let data = array.to_data();
                let offsets = Offsets::new(&data, large);
                let hides_bytes = |row| !offsets.span(&(row..row + 1)).is_empty();
                if nulls.as_ref().is_some_and(|nulls| (!nulls.inner()).set_indices().any(hides_bytes)) {
                    // Taking every row leaves out the bytes that lie under nulls.
                    let rows = UInt32Array::new((0..count as u32).collect(), nulls.clone());
                    let data = arrow_select::take::take(array, &rows, None)?.to_data();
                    Body::Bytes { offsets: Offsets::new(&data, large), bytes: data.buffers()[1].clone() }
                } else {
                    Body::Bytes { offsets, bytes: data.buffers()[1].clone() }
                }
            }
            Physical::List { large, child } => {
                let data = array.to_data();
                let offsets = Offsets::new(&data, *large);
                // Only the part of the child in use is prepared: a slice may be a small part of its array.
                let span = offsets.span(&(0..count));
                let values = make_array(data.child_data()[0].clone()).slice(span.start, span.len());
                let rebased = (0..=count).map(|row| (offsets.span(&(0..row)).len()) as i64).collect();
                Body::List { offsets: Offsets::Large(rebased), child: boxed(&values, child)? }
            }
            Physical::FixedList { length, child } => {
                Body::FixedList { length: *length, child: boxed(array.as_fixed_size_list().values(), child)? }
            }
            Physical::Struct(physicals) => {
                let children = array.as_struct().columns().iter().zip(physicals);
                Body::Struct(
                    children.map(|(child, physical)| Source::new(child, physical)).collect::<Result<_>>()?,
                )
            }
            Physical::Union { children, .. } => union(array, children)?,
            Physical::Runs { child, .. } => {
                let data = array.to_data();
                let offset = data.offset();
                let all = arrow_cast::cast(&make_array(data.child_data()[0].clone()), &DataType::UInt64)?;
                let all = all.as_primitive::<arrow_array::types::UInt64Type>().values();
                let first = all.partition_point(|&end| end as usize <= offset);
                let last = all.partition_point(|&end| (end as usize) < offset + count);
                let runs = if count == 0 { 0..0 } else { first..last + 1 };
                let ends = all
                    .get(runs.clone())
                    .ok_or_else(|| Error::Invalid("run ends fall short of their array".into()))?;
                let values = make_array(data.child_data()[1].clone()).slice(runs.start, runs.len());
                let ends = ends.iter().map(|&end| (end as usize - offset).min(count)).collect();
                Body::Runs { ends, child: boxed(&values, child)? }
            }
        };
        Ok(Source { nulls, body })
    }

    /// At least what `write` will take. More than any page holds, if a count doesn't fit in 32 bits.
    pub fn size(&self, rows: &Range<usize>) -> usize {
        const TOO_LARGE: usize = 1 << 40;
        let count = rows.len();
        let validity = 1 + self.nulls.as_ref().map_or(0, |_| count.div_ceil(8));
        validity
            + match &self.body {
                _ if count > u32::MAX as usize => TOO_LARGE,
                Body::Null => 0,
                Body::Bool(_) => count.div_ceil(8),
                Body::Fixed { width, .. } => count * width,
                Body::Bytes { offsets, .. } => offsets.size(rows) + offsets.span(rows).len(),
                Body::List { offsets, child } => offsets.size(rows) + child.size(&offsets.span(rows)),
                Body::FixedList { length, child } => child.size(&(rows.start * length..rows.end * length)),
                Body::Struct(children) => children.iter().map(|child| 4 + child.size(rows)).sum(),
                Body::Union { children, .. } => {
                    count
                        + children
                            .iter()
                            .map(|(used, child)| 4 + child.size(&used_span(used, rows)))
                            .sum::<usize>()
                }
                Body::Runs { ends, child } => {
                    let runs = run_span(ends, rows);
                    5 + runs.len() * end_width(count) + child.size(&runs)
                }
            }
    }

    /// One value, as a page would give it.
    #[inline]
    pub fn cell(&self, row: usize) -> Cell<'_> {
        match &self.body {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => Cell::Null,
            Body::Null => Cell::Null,
            Body::Bool(values) => Cell::Bool(values.value(row)),
            Body::Fixed { bytes, width } => Cell::Bytes(&bytes[row * width..][..*width]),
            Body::Bytes { offsets, bytes } => Cell::Bytes(&bytes[offsets.span(&(row..row + 1))]),
            _ => Cell::Nested,
        }
    }

    /// The nulls, if any lie in `rows`.
    pub fn nulls_in(&self, rows: &Range<usize>) -> Option<&BooleanBuffer> {
        let valid = self.nulls.as_ref()?.inner();
        (valid.inner().count_set_bits_offset(valid.offset() + rows.start, rows.len()) < rows.len())
            .then_some(valid)
    }

    /// Writes `rows` to the start of `out`, and returns the bytes used.
    pub fn write(&self, rows: &Range<usize>, out: &mut [u8]) -> usize {
        let count = rows.len();
        let nulls = self.nulls_in(rows);
        out[0] = nulls.is_some().into();
        let (head, out) = out.split_at_mut(1 + nulls.map_or(0, |_| count.div_ceil(8)));
        if let Some(valid) = nulls {
            write_bits(valid, rows.clone(), &mut head[1..]);
        }
        let body_bytes = match &self.body {
            Body::Null => 0,
            Body::Bool(values) => {
                write_bits(values, rows.clone(), &mut out[..count.div_ceil(8)]);
                count.div_ceil(8)
            }
            Body::Fixed { bytes, width } => {
                let size_bytes = put(&bytes[rows.start * width..rows.end * width], out);
                if nulls.is_some() {
                    zero_nulls(&head[1..], count, *width, *width, &mut out[..size_bytes]);
                }
                size_bytes
            }
            Body::Bytes { offsets, bytes } => {
                let at = offsets.write(rows, out);
                at + put(&bytes[offsets.span(rows)], &mut out[at..])
            }
            Body::List { offsets, child } => {
                let at = offsets.write(rows, out);
                at + child.write(&offsets.span(rows), &mut out[at..])
            }
            Body::FixedList { length, child } => child.write(&(rows.start * length..rows.end * length), out),
            Body::Struct(children) => {
                children.iter().fold(0, |at, child| at + child.write_child(rows, &mut out[at..]))
            }
            Body::Union { type_ids, children } => {
                let at = put(&type_ids[rows.clone()], out);
                children.iter().fold(at, |at, (used, child)| {
                    at + child.write_child(&used_span(used, rows), &mut out[at..])
                })
            }
            Body::Runs { ends, child } => {
                let runs = run_span(ends, rows);
                let mut at = put(&(runs.len() as u32).to_le_bytes(), out);
                at += write_ends(
                    ends[runs.clone()].iter().map(|&end| end.min(rows.end) - rows.start),
                    count,
                    &mut out[at..],
                );
                at + child.write(&runs, &mut out[at..])
            }
        };
        head.len() + body_bytes
    }

    fn write_child(&self, rows: &Range<usize>, out: &mut [u8]) -> usize {
        let size_bytes = self.write(rows, &mut out[4..]);
        put(&(size_bytes as u32).to_le_bytes(), out) + size_bytes
    }
}

fn union(array: &dyn Array, physicals: &[(i8, Physical)]) -> Result<Body> {
    let array = array.as_union();
    let type_ids = array.type_ids();
    let children = physicals.iter().map(|(id, physical)| {
        let Some(offsets) = array.offsets() else {
            return Ok((None, Source::new(array.child(*id), physical)?));
        };
        let used: Vec<usize> = (0..type_ids.len()).filter(|&row| type_ids[row] == *id).collect();
        let positions = UInt32Array::from_iter_values(used.iter().map(|&row| offsets[row] as u32));
        let options = arrow_select::take::TakeOptions { check_bounds: true };
        let values = arrow_select::take::take(array.child(*id), &positions, Some(options))?;
        Ok((Some(used), Source::new(&values, physical)?))
    });
    Ok(Body::Union { type_ids: type_ids.inner().clone(), children: children.collect::<Result<_>>()? })
}

fn used_span(used: &Option<Vec<usize>>, rows: &Range<usize>) -> Range<usize> {
    let Some(used) = used else { return rows.clone() };
    used.partition_point(|&row| row < rows.start)..used.partition_point(|&row| row < rows.end)
}

fn run_span(ends: &[usize], rows: &Range<usize>) -> Range<usize> {
    if rows.is_empty() {
        return 0..0;
    }
    ends.partition_point(|&end| end <= rows.start)..ends.partition_point(|&end| end < rows.end) + 1
}

#[inline]
pub(super) fn put(bytes: &[u8], out: &mut [u8]) -> usize {
    out[..bytes.len()].copy_from_slice(bytes);
    bytes.len()
}

/// Clears those of `count` values, `stride` bytes apart, that `validity` marks as null, so that nothing
/// lingers under them.
pub(super) fn zero_nulls(validity: &[u8], count: usize, width: usize, stride: usize, values: &mut [u8]) {
    for (index, byte) in validity.iter().enumerate() {
        let mut nulls = !byte;
        while nulls != 0 {
            let row = index * 8 + nulls.trailing_zeros() as usize;
            if row < count {
                values[row * stride..][..width].fill(0);
            }
            nulls &= nulls - 1;
        }
    }
}
