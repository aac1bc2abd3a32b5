//! Builds one column that is not of fixed width, or a child of one, from ranges of pages.

use std::ops::Range;

use arrow_buffer::{BooleanBufferBuilder, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::build;
use crate::codec::bits::Ends;
use crate::codec::output::Output;
use crate::codec::packed::{Form, Header, Unpacker};
use crate::codec::physical::{Number, Physical};
use crate::codec::unchecked::ascii_strings;
use crate::codec::view::{malformed, read_child};
use crate::error::{Error, Result};
use crate::vector::widest;
use crate::wire::Reader;

/// Validity bits, made only once a page has nulls.
#[derive(Default)]
pub(super) struct Validity(Option<BooleanBufferBuilder>);

impl Validity {
    /// Sets the bits from `at` on to `rows` of `bitmap`. Those skipped are valid.
    #[inline]
    pub fn append(&mut self, at: usize, bitmap: Option<&[u8]>, rows: &Range<usize>) {
        if let Some(bitmap) = bitmap {
            let bits = self.0.get_or_insert_with(|| BooleanBufferBuilder::new(at + rows.len()));
            bits.append_n(at - bits.len(), true);
            bits.append_packed_range(rows.clone(), bitmap);
        }
    }

    pub fn finish(self, length: usize) -> Option<NullBuffer> {
        let mut bits = self.0?;
        bits.append_n(length - bits.len(), true);
        Some(NullBuffer::new(bits.finish())).filter(|nulls| nulls.null_count() > 0)
    }
}

fn too_many() -> Error {
    Error::Limit(
        "the result is too large for one Arrow array of its type. Ask for fewer rows at a time.".into(),
    )
}

struct Offsets {
    bytes: Output,
    large: bool,
    total: usize,
}

impl Offsets {
    fn new(rows: usize, large: bool) -> Result<Offsets> {
        let width = if large { 8 } else { 4 };
        let mut bytes = Output::with_capacity((rows + 1) * width)?;
        bytes.extend(width)?.fill(0);
        Ok(Offsets { bytes, large, total: 0 })
    }

    /// Adds the ends of `rows`, and returns the span of values that they cover.
    #[inline]
    fn append(&mut self, ends: &Ends, rows: &Range<usize>) -> Result<Range<usize>> {
        let span = ends.start(rows.start)..ends.start(rows.end);
        let shift = (self.total as u64).wrapping_sub(span.start as u64);
        self.total += span.end.checked_sub(span.start).ok_or_else(malformed)?;
        if self.large {
            ends.copy_shifted::<8>(rows.clone(), shift, self.bytes.extend(8 * rows.len())?);
        } else if self.total <= i32::MAX as usize {
            ends.copy_shifted::<4>(rows.clone(), shift, self.bytes.extend(4 * rows.len())?);
        } else {
            return Err(too_many());
        }
        Ok(span)
    }

    /// Adds ends that count from the last one before them.
    #[inline]
    fn append_relative(&mut self, ends: &[u32]) -> Result<()> {
        let before = self.total;
        self.total += ends.last().map_or(0, |&end| end as usize);
        if self.large {
            let slots = self.bytes.extend(8 * ends.len())?.as_chunks_mut().0.iter_mut();
            slots.zip(ends).for_each(|(slot, &end)| *slot = (before as u64 + u64::from(end)).to_le_bytes());
        } else if self.total <= i32::MAX as usize {
            let slots = self.bytes.extend(4 * ends.len())?.as_chunks_mut().0.iter_mut();
            widest(|| {
                slots
                    .zip(ends)
                    .for_each(|(slot, &end)| *slot = (before as u32).wrapping_add(end).to_le_bytes())
            });
        } else {
            return Err(too_many());
        }
        Ok(())
    }
}

pub(super) struct Builder {
    length: usize,
    validity: Validity,
    body: Body,
}

enum Body {
    Null,
    Bool(BooleanBufferBuilder),
    Fixed { width: usize, number: Number, values: Output },
    Bytes { offsets: Offsets, values: Output },
    List { offsets: Offsets, child: Box<Builder> },
    FixedList { length: usize, child: Box<Builder> },
    Struct(Vec<Builder>),
    Union { type_ids: Vec<u8>, offsets: Option<Vec<i32>>, children: Vec<(i8, Builder)> },
    Runs { end_width: usize, ends: Output, child: Box<Builder> },
}

impl Builder {
    /// A builder for about `rows` values, which take about `plain_bytes` in their pages. Strings start with
    /// `text_bytes` of room.
    pub fn new(physical: &Physical, rows: usize, plain_bytes: usize, text_bytes: usize) -> Result<Builder> {
        let rows = rows.min(plain_bytes.saturating_mul(8));
        let boxed = |physical, rows| Builder::new(physical, rows, plain_bytes, plain_bytes).map(Box::new);
        let body = match physical {
            Physical::Null => Body::Null,
            Physical::Bool => Body::Bool(BooleanBufferBuilder::new(rows)),
            &Physical::Fixed { width, number } => Body::Fixed {
                width,
                number,
                values: Output::with_capacity(rows.saturating_mul(width).min(plain_bytes))?,
            },
            &Physical::Bytes { large } => Body::Bytes {
                offsets: Offsets::new(rows, large)?,
                values: Output::with_capacity(text_bytes)?,
            },
            Physical::List { large, child } => {
                let items = if let Physical::Fixed { .. } = **child { usize::MAX } else { rows };
                Body::List { offsets: Offsets::new(rows, *large)?, child: boxed(child, items)? }
            }
            Physical::FixedList { length, child } => {
                Body::FixedList { length: *length, child: boxed(child, rows.saturating_mul(*length))? }
            }
            Physical::Struct(physicals) => {
                let children = physicals.iter().map(|physical| {
                    Builder::new(physical, rows, plain_bytes / physicals.len(), text_bytes / physicals.len())
                });
                Body::Struct(children.collect::<Result<_>>()?)
            }
            Physical::Union { dense, children } => Body::Union {
                type_ids: Vec::new(),
                offsets: dense.then(Vec::new),
                children: children
                    .iter()
                    .map(|(id, physical)| Ok((*id, Builder::new(physical, 0, 0, 0)?)))
                    .collect::<Result<_>>()?,
            },
            Physical::Runs { end_width, child } => {
                Body::Runs { end_width: *end_width, ends: Output::with_capacity(0)?, child: boxed(child, 0)? }
            }
        };
        Ok(Builder { length: 0, validity: Validity::default(), body })
    }

    /// Makes room for `factor` times the strings so far and a little more, up to `size_bytes_max`.
    pub fn expect(&mut self, factor: f64, size_bytes_max: usize) -> Result<()> {
        match &mut self.body {
            Body::Bytes { values, .. } => {
                values.reserve(((values.len() as f64 * factor * 1.1) as usize).min(size_bytes_max))
            }
            Body::Struct(children) => {
                children.iter_mut().try_for_each(|child| child.expect(factor, size_bytes_max))
            }
            _ => Ok(()),
        }
    }

    /// Adds `rows` of the `count` values in `bytes`.
    pub fn append(
        &mut self,
        bytes: &[u8],
        count: usize,
        rows: &Range<usize>,
        unpacker: &mut Unpacker,
    ) -> Result<()> {
        let mut reader = Reader::new(bytes, "a page");
        reader.require(rows.start <= rows.end && rows.end <= count && count <= u32::MAX as usize)?;
        let header = Header::read(&mut reader, count)?;
        self.validity.append(self.length, header.validity, rows);
        match &mut self.body {
            Body::Null => {}
            Body::Bool(values) => values.append_packed_range(rows.clone(), reader.take(count.div_ceil(8))?),
            Body::Fixed { width, number, values } => {
                // The page must hold plain values before memory is taken for them.
                reader.require(match header.form {
                    Form::Plain => count * *width <= reader.rest().len(),
                    _ => *number != Number::Opaque,
                })?;
                let out = values.extend(rows.len() * *width)?;
                unpacker.numbers((header, &mut reader), (*number, *width), (count, rows), out)?;
            }
            Body::Bytes { offsets, values } if header.form != Form::Plain => {
                offsets.append_relative(unpacker.texts(
                    header.form,
                    &mut reader,
                    (count, rows),
                    values,
                )?)?;
            }
            Body::List { offsets, child } if header.form != Form::Plain => {
                let (span, items, ends) = unpacker.ends(&mut reader, (count, rows))?;
                offsets.append_relative(ends)?;
                child.append(reader.rest(), items, &span, unpacker)?;
            }
            Body::Bytes { offsets, values } => {
                let span = offsets.append(&Ends::read(&mut reader, count)?, rows)?;
                values.push(reader.rest().get(span).ok_or_else(malformed)?)?;
            }
            Body::List { offsets, child } => {
                let ends = Ends::read(&mut reader, count)?;
                child.append(reader.rest(), ends.start(count), &offsets.append(&ends, rows)?, unpacker)?;
            }
            Body::FixedList { length, child } => {
                child.append(
                    reader.rest(),
                    count * *length,
                    &(rows.start * *length..rows.end * *length),
                    unpacker,
                )?;
            }
            Body::Struct(children) => {
                for child in children {
                    child.append(read_child(&mut reader)?, count, rows, unpacker)?;
                }
            }
            Body::Union { type_ids, offsets, children } => {
                let ids = reader.take(count)?;
                type_ids.extend_from_slice(&ids[rows.clone()]);
                append_union(ids, rows, offsets.as_mut(), children, &mut reader, unpacker)?;
            }
            Body::Runs { end_width, ends, child } => {
                let run_count = reader.u32()? as usize;
                let run_ends = Ends::read(&mut reader, run_count)?;
                let runs = runs_over(&run_ends, run_count, rows)?;
                if (self.length + rows.len()) >> (8 * *end_width - 1) != 0 {
                    return Err(too_many());
                }
                for run in runs.clone() {
                    let end = self.length + run_ends.start(run + 1).clamp(rows.start, rows.end) - rows.start;
                    ends.push(&end.to_le_bytes()[..*end_width])?;
                }
                child.append(reader.rest(), run_count, &runs, unpacker)?;
            }
        }
        self.length += rows.len();
        Ok(())
    }

    pub fn finish(self, data_type: &DataType) -> Result<ArrayData> {
        let nulls = self.validity.finish(self.length);
        let fields = crate::types::child_fields(data_type);
        let finish_all = |children: Vec<Builder>| -> Result<Vec<ArrayData>> {
            children.into_iter().zip(&fields).map(|(child, field)| child.finish(field.data_type())).collect()
        };
        let (buffers, children) = match self.body {
            Body::Null => (vec![], vec![]),
            Body::Bool(mut values) => (vec![values.finish().into_inner()], vec![]),
            Body::Fixed { values, .. } => (vec![values.finish()], vec![]),
            Body::Bytes { offsets, values } => {
                let (offsets, values) = (offsets.bytes.finish(), values.finish());
                let checked = match data_type {
                    DataType::Utf8 => ascii_strings::<i32>(&offsets, &values, nulls.clone()),
                    DataType::LargeUtf8 => ascii_strings::<i64>(&offsets, &values, nulls.clone()),
                    _ => None,
                };
                if let Some(strings) = checked {
                    return Ok(strings);
                }
                (vec![offsets, values], vec![])
            }
            Body::List { offsets, child } => (vec![offsets.bytes.finish()], finish_all(vec![*child])?),
            Body::FixedList { child, .. } => (vec![], finish_all(vec![*child])?),
            Body::Struct(children) => (vec![], finish_all(children)?),
            Body::Union { type_ids, offsets, children } => {
                let buffers = [Buffer::from_vec(type_ids)].into_iter().chain(offsets.map(Buffer::from_vec));
                (buffers.collect(), finish_all(children.into_iter().map(|(_, child)| child).collect())?)
            }
            Body::Runs { end_width, ends, child } => {
                let [ends_field, values_field] = &fields[..] else { return Err(malformed()) };
                let ends =
                    build(ends_field.data_type(), ends.len() / end_width, None, vec![ends.finish()], vec![])?;
                (vec![], vec![ends, child.finish(values_field.data_type())?])
            }
        };
        build(data_type, self.length, nulls, buffers, children)
    }
}

/// A dense union's children hold their rows' values in order, so offsets come from counting.
fn append_union(
    ids: &[u8],
    rows: &Range<usize>,
    mut offsets: Option<&mut Vec<i32>>,
    children: &mut [(i8, Builder)],
    reader: &mut Reader,
    unpacker: &mut Unpacker,
) -> Result<()> {
    let first = offsets.as_ref().map_or(0, |offsets| offsets.len());
    if let Some(offsets) = &mut offsets {
        offsets.resize(first + rows.len(), 0);
    }
    let mut claimed = 0;
    for (id, child) in children {
        let uses = |ids: &[u8]| ids.iter().filter(|&&other| other as i8 == *id).count();
        let used = uses(&ids[rows.clone()]);
        claimed += used;
        let bytes = read_child(reader)?;
        let Some(offsets) = &mut offsets else {
            child.append(bytes, ids.len(), rows, unpacker)?;
            continue;
        };
        let slots =
            offsets[first..].iter_mut().zip(&ids[rows.clone()]).filter(|(_, other)| **other as i8 == *id);
        for (position, (slot, _)) in slots.enumerate() {
            *slot = i32::try_from(child.length + position).map_err(|_| too_many())?;
        }
        let before = uses(&ids[..rows.start]);
        child.append(bytes, uses(ids), &(before..before + used), unpacker)?;
    }
    reader.require(claimed == rows.len())
}

/// The runs that overlap `rows`.
fn runs_over(ends: &Ends, run_count: usize, rows: &Range<usize>) -> Result<Range<usize>> {
    if rows.is_empty() {
        return Ok(0..0);
    }
    let run_of = |row: usize| {
        let (mut low, mut high) = (0, run_count);
        while low < high {
            let middle = low.midpoint(high);
            if ends.start(middle + 1) <= row { low = middle + 1 } else { high = middle }
        }
        low
    };
    let runs = run_of(rows.start)..run_of(rows.end - 1) + 1;
    if runs.is_empty() || runs.end > run_count { Err(malformed()) } else { Ok(runs) }
}
