//! A located batch of records to Arrow arrays, one column at a time.

use std::sync::Arc;

use arrow_array::types::{Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, UInt64Type};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, ListArray, PrimitiveArray, StringArray, StructArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType};

use super::Layout;
use super::field::{Kind, Number, Sign, Storage};
use super::locate::{Batch, Slot};
use super::number::{Flaw, Quick, quick_packed, quick_zoned};
use super::plan::{Column, Leaf, Source};
use crate::arrays::Nulls;
use crate::padding;

/// Zeros after a batch's bytes, so that any field can be loaded as a whole word.
pub(super) const SLACK_BYTES: usize = 8;

/// The bad values of one field in one batch.
pub(super) struct Flawed {
    pub leaf: usize,
    pub values: Vec<(Slot, Flaw)>,
}

impl Flawed {
    pub fn has_blanks(&self) -> bool {
        self.values.iter().any(|(_, flaw)| *flaw == Flaw::Blanks)
    }
}

/// The nulls of a column, and those of them that are bad values.
struct Gaps {
    nulls: Nulls,
    flawed: Vec<(Slot, Flaw)>,
}

impl Gaps {
    fn null(&mut self, index: usize) {
        self.nulls.set(index);
    }

    fn flaw(&mut self, index: usize, slot: Slot, flaw: Flaw) {
        self.null(index);
        self.flawed.push((slot, flaw));
    }

    fn finish(&mut self) -> Option<NullBuffer> {
        self.nulls.finish()
    }
}

pub(super) struct Decoder<'a> {
    pub layout: &'a Layout,
    pub batch: &'a mut Batch,
    pub keep_padding: bool,
    pub flawed: Vec<Flawed>,
}

impl Decoder<'_> {
    pub fn columns(&mut self, columns: &[Column]) -> Result<Vec<ArrayRef>, ArrowError> {
        columns.iter().map(|column| self.column(column)).collect()
    }

    fn column(&mut self, column: &Column) -> Result<ArrayRef, ArrowError> {
        Ok(match &column.source {
            &Source::Leaf(index) => {
                let leaf = &self.layout.plan.leaves[index];
                let slots = &self.batch.slots[leaf.run];
                let mut gaps = Gaps { nulls: Nulls::new(slots.len()), flawed: Vec::new() };
                let cells = Cells { layout: self.layout, leaf, slots, data: &self.batch.data };
                let array = cells.decode(column.field.data_type(), self.keep_padding, &mut gaps)?;
                if !gaps.flawed.is_empty() {
                    self.flawed.push(Flawed { leaf: index, values: gaps.flawed });
                }
                array
            }
            Source::List { table, item, .. } => {
                let values = self.column(item)?;
                let lists = &mut self.batch.lists[*table];
                let offsets = OffsetBuffer::from_lengths(lists.lengths.iter().copied());
                Arc::new(ListArray::try_new(item.field.clone(), offsets, values, lists.nulls.finish())?)
            }
            Source::Struct(columns) => {
                let fields = columns.iter().map(|column| column.field.clone()).collect();
                Arc::new(StructArray::try_new(fields, self.columns(columns)?, None)?)
            }
        })
    }
}

/// All the values of one field in a batch.
struct Cells<'a> {
    layout: &'a Layout,
    leaf: &'a Leaf,
    slots: &'a [Slot],
    data: &'a [u8],
}

impl Cells<'_> {
    fn decode(
        &self,
        data_type: &DataType,
        keep_padding: bool,
        gaps: &mut Gaps,
    ) -> Result<ArrayRef, ArrowError> {
        Ok(match (&self.leaf.kind, data_type) {
            (Kind::Number(number), DataType::Int32) => {
                Arc::new(self.numbers::<Int32Type>(number, gaps, |v| v as i32))
            }
            (Kind::Number(number), DataType::Int64) => {
                Arc::new(self.numbers::<Int64Type>(number, gaps, |v| v as i64))
            }
            (Kind::Number(number), DataType::UInt64) => {
                Arc::new(self.numbers::<UInt64Type>(number, gaps, |v| v as u64))
            }
            (Kind::Number(number), _) => Arc::new(
                self.numbers::<Decimal128Type>(number, gaps, |v| v).with_data_type(data_type.clone()),
            ),
            (Kind::Float, DataType::Float32) => Arc::new(self.floats::<Float32Type>(gaps, |v| v as f32)),
            (Kind::Float, _) => Arc::new(self.floats::<Float64Type>(gaps, |v| v)),
            (&Kind::Text { justified }, _) => {
                Arc::new(self.text(justified, keep_padding || self.leaf.is_filler(), gaps)?)
            }
            (Kind::National, _) => {
                Arc::new(StringArray::try_from_binary(self.strings(gaps, |bytes, out| {
                    let text =
                        encoding_rs::UTF_16BE.decode_without_bom_handling_and_without_replacement(bytes);
                    let text = text.ok_or(Flaw::Utf16)?;
                    out.extend(if keep_padding { &text } else { text.trim_end_matches([' ', '\0']) }.bytes());
                    Ok(())
                })?)?)
            }
            (Kind::DoubleByte, _) => {
                Arc::new(StringArray::try_from_binary(self.strings(gaps, |bytes, out| {
                    let codes = bytes.as_chunks().0;
                    let is_padding = |code: &&[u8; 2]| !keep_padding && matches!(code, [0, 0] | [0x40, 0x40]);
                    let codes = &codes[..codes.len() - codes.iter().rev().take_while(is_padding).count()];
                    let double = self
                        .layout
                        .page
                        .double
                        .as_ref()
                        .filter(|_| bytes.len().is_multiple_of(2))
                        .ok_or(Flaw::Cut)?;
                    out.extend(codes.iter().map(|&code| double.char(code)).collect::<String>().bytes());
                    Ok(())
                })?)?)
            }
            (Kind::Bytes, _) => Arc::new(self.strings(gaps, |bytes, out| {
                out.extend_from_slice(bytes);
                Ok(())
            })?),
        })
    }

    fn text(&self, justified: bool, keep_padding: bool, gaps: &mut Gaps) -> Result<StringArray, ArrowError> {
        let page = self.layout.page;
        let mut bytes = vec![0; (self.slots.len() * self.leaf.size).min(self.data.len())];
        let mut offsets = vec![0; self.slots.len() + 1];
        let mut end = 0;
        for (index, (&slot, offset)) in self.slots.iter().zip(&mut offsets[1..]).enumerate() {
            match slot.bytes(self.leaf, self.data) {
                [] => gaps.null(index),
                cell if keep_padding || justified => {
                    let cell = if keep_padding { cell } else { page.trim(cell, true) };
                    bytes[end..][..cell.len()].copy_from_slice(cell);
                    end += cell.len();
                }
                cell => end += padding::copy_trimmed(cell, page.space, &mut bytes[end..]),
            }
            *offset = end as i32;
        }
        let text = page.decode_column(&bytes[..end], &mut offsets);
        StringArray::try_new(OffsetBuffer::new(offsets.into()), text.into(), gaps.finish())
    }

    fn strings(
        &self,
        gaps: &mut Gaps,
        append: impl Fn(&[u8], &mut Vec<u8>) -> Result<(), Flaw>,
    ) -> Result<BinaryArray, ArrowError> {
        let mut values = Vec::with_capacity((self.slots.len() * self.leaf.size).min(self.data.len()));
        let mut offsets = Vec::with_capacity(self.slots.len() + 1);
        offsets.push(0);
        for (index, &slot) in self.slots.iter().enumerate() {
            match slot.bytes(self.leaf, self.data) {
                [] => gaps.null(index),
                bytes => append(bytes, &mut values).unwrap_or_else(|flaw| gaps.flaw(index, slot, flaw)),
            }
            offsets.push(values.len() as i32);
        }
        BinaryArray::try_new(OffsetBuffer::new(offsets.into()), values.into(), gaps.finish())
    }

    fn floats<T: ArrowPrimitiveType>(
        &self,
        gaps: &mut Gaps,
        narrow: impl Fn(f64) -> T::Native,
    ) -> PrimitiveArray<T> {
        let floats = self.layout.plan.choices.floats;
        let is_blank = |bytes: &[u8]| bytes.iter().all(|&byte| byte == self.layout.page.space);
        self.one_by_one(gaps, |bytes| {
            if is_blank(bytes) { Err(Flaw::Blanks) } else { Ok(Some(narrow(floats.decode(bytes)))) }
        })
    }

    fn numbers<T: ArrowPrimitiveType>(
        &self,
        number: &Number,
        gaps: &mut Gaps,
        narrow: impl Fn(i128) -> T::Native,
    ) -> PrimitiveArray<T> {
        let (page, size) = (self.layout.page, self.leaf.size);
        let blank = self.blank_value(number);
        let general = |bytes: &[u8]| match number.decode(bytes, page)? {
            value @ Some(_) if value == blank => Err(Flaw::Blanks),
            value => Ok(value.map(&narrow)),
        };
        let doubt_blank = move |value: i64| u64::from(Some(i128::from(value)) == blank);
        if size > 8 || number.trailing_zeros > 0 {
            return self.one_by_one(gaps, general);
        }
        let (unused_bits, digits) = (64 - 8 * size, number.digits);
        match number.storage {
            Storage::Packed { signed } => self.in_bulk(
                gaps,
                move |word| quick_packed(word >> unused_bits, digits, signed),
                &narrow,
                general,
            ),
            Storage::Zoned { sign: sign @ (Sign::Unsigned | Sign::Trailing), .. } if !page.is_ascii() => {
                let signed = sign == Sign::Trailing;
                self.in_bulk(
                    gaps,
                    move |word| quick_zoned(word >> unused_bits, size, signed),
                    &narrow,
                    general,
                )
            }
            Storage::Binary { little_endian: true, .. } => self.one_by_one(gaps, general),
            Storage::Binary { signed: true, .. } => self.in_bulk(
                gaps,
                move |word| Quick {
                    value: word as i64 >> unused_bits,
                    doubt: doubt_blank(word as i64 >> unused_bits),
                },
                &narrow,
                general,
            ),
            Storage::Binary { .. } => {
                let quick = move |word| Quick {
                    value: (word >> unused_bits) as i64,
                    doubt: (word >> unused_bits) >> 63 | doubt_blank((word >> unused_bits) as i64),
                };
                self.in_bulk(gaps, quick, &narrow, general)
            }
            _ => self.one_by_one(gaps, general),
        }
    }

    /// What blanks spell in a binary field, if that is no value of it: one that its picture does not allow.
    fn blank_value(&self, number: &Number) -> Option<i128> {
        let Storage::Binary { fills_bytes, .. } = number.storage else { return None };
        let (page, size) = (self.layout.page, self.leaf.size);
        let blank = number.decode(&vec![page.space; size], page).ok()??;
        // Programs do store halfwords such as 16,448, and a field with others past its picture is one of those.
        let is_other_large = |slot: &Slot| {
            let value = number.decode(slot.bytes(self.leaf, self.data), page);
            value.ok().flatten().is_some_and(|value| value != blank && !number.fits_picture(value))
        };
        let has_blank = || self.slots.iter().any(|slot| slot.bytes(self.leaf, self.data) == [page.space; 2]);
        let is_number = size < 4 && (fills_bytes || (has_blank() && self.slots.iter().any(is_other_large)));
        (!is_number && !number.fits_picture(blank)).then_some(blank)
    }

    fn one_by_one<T: ArrowPrimitiveType>(
        &self,
        gaps: &mut Gaps,
        general: impl Fn(&[u8]) -> Result<Option<T::Native>, Flaw>,
    ) -> PrimitiveArray<T> {
        let values =
            self.slots.iter().enumerate().map(|(index, &slot)| self.settle(index, slot, gaps, &general));
        let values: Vec<T::Native> = values.collect();
        PrimitiveArray::new(values.into(), gaps.finish())
    }

    /// `quick` gets the eight bytes that start at each field, and leaves what it doubts to `general`.
    fn in_bulk<T: ArrowPrimitiveType>(
        &self,
        gaps: &mut Gaps,
        quick: impl Fn(u64) -> Quick + Copy,
        narrow: impl Fn(i128) -> T::Native,
        general: impl Fn(&[u8]) -> Result<Option<T::Native>, Flaw>,
    ) -> PrimitiveArray<T> {
        let (data, end) =
            (self.data.get(self.leaf.offset..).unwrap_or_default(), self.leaf.offset + self.leaf.size);
        let is_short = |slot: &Slot| slot.at as usize + end > slot.end as usize;
        let load = |slot: &Slot| {
            data.get(slot.at as usize..)
                .and_then(<[u8]>::first_chunk)
                .map_or(0, |word| u64::from_be_bytes(*word))
        };
        let mut words = vec![0; self.slots.len()];
        let mut doubt = 0;
        for (word, slot) in words.iter_mut().zip(self.slots) {
            *word = load(slot);
            doubt |= u64::from(is_short(slot));
        }
        for word in &mut words {
            let quick = quick(*word);
            *word = quick.value as u64;
            doubt |= quick.doubt;
        }
        let mut values: Vec<T::Native> = words.into_iter().map(|word| narrow((word as i64).into())).collect();
        if doubt != 0 {
            for (index, (value, slot)) in values.iter_mut().zip(self.slots).enumerate() {
                if is_short(slot) || quick(load(slot)).doubt != 0 {
                    *value = self.settle(index, *slot, gaps, &general);
                }
            }
        }
        PrimitiveArray::new(values.into(), gaps.finish())
    }

    fn settle<V: Default>(
        &self,
        index: usize,
        slot: Slot,
        gaps: &mut Gaps,
        general: &impl Fn(&[u8]) -> Result<Option<V>, Flaw>,
    ) -> V {
        let bytes = slot.bytes(self.leaf, self.data);
        let value = match bytes.len() {
            0 => Ok(None),
            size if size < self.leaf.size => Err(Flaw::Cut),
            _ => general(bytes),
        };
        match value {
            Ok(Some(value)) => return value,
            Ok(None) => gaps.null(index),
            Err(flaw) => gaps.flaw(index, slot, flaw),
        }
        V::default()
    }
}
