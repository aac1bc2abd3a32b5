//! One row, read straight from its pages.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float16Type, Float32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType};
use arrow_schema::{DataType, SchemaRef};
use boundlib_io::SharedBytes;
use once_cell::race::OnceBox;

use super::{TableSnapshot, out_of_range};
use crate::codec::{Cell, Codebook, Decoder, PageSchema, PageView, Part};
use crate::error::{Error, Result};
use crate::tree::{self, Located};

/// A value that can be had without building an Arrow array.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// A null of any type.
    Null,
    /// A boolean.
    Bool(bool),
    /// A signed integer, or the count behind a date, time, timestamp or duration.
    Int(i64),
    /// An unsigned integer.
    UInt(u64),
    /// A float of any width.
    Float(f64),
    /// A string.
    Str(&'a str),
    /// A binary value, of fixed size or not.
    Bytes(&'a [u8]),
    /// Anything else, which [`Row::array`] gives.
    Other,
}

struct RowPage {
    bytes: SharedBytes,
    rows: u64,
    /// The row's position in the page.
    index: usize,
}

/// One row of a table. It keeps the snapshot that it was read from.
pub struct Row {
    table: TableSnapshot,
    number: u64,
    /// The first group's page stands apart, so that the usual row takes no allocation.
    first_page: Option<RowPage>,
    later_pages: Vec<RowPage>,
    /// For each column, its packed text once `get` has unpacked it.
    texts: OnceBox<Vec<OnceBox<Vec<u8>>>>,
}

impl Row {
    pub(crate) fn read(table: TableSnapshot, number: u64) -> Result<Row> {
        if number >= table.len() {
            return Err(out_of_range(table.name(), number, table.len()));
        }
        let pager = table.pager();
        let groups = &table.state.definition.groups;
        let page = |group: usize, located: &Located, bytes: SharedBytes| {
            let (rows, index) = (located.row_count(), (number - located.rows.start) as usize);
            PageView::prefetch_layout(&groups[group].page_schema, &bytes, rows);
            PageView::prefetch_row(&groups[group].page_schema, &bytes, rows, index);
            RowPage { bytes, rows, index }
        };
        let read = || match &table.state.trees[..] {
            [tree] => {
                let located = tree.locate(pager, number)?;
                Ok((Some(page(0, &located, located.page(pager)?)), Vec::new()))
            }
            trees => {
                let list: Vec<_> =
                    trees.iter().map(|tree| tree.locate(pager, number)).collect::<Result<_>>()?;
                let loaded = tree::load_pages(pager, &list)?.into_iter().enumerate();
                let mut pages = loaded.map(|(group, bytes)| page(group, &list[group], bytes));
                Ok((pages.next(), pages.collect()))
            }
        };
        let (first_page, later_pages) = read().map_err(|error| table.locate(error))?;
        Ok(Row { table, number, first_page, later_pages, texts: OnceBox::new() })
    }

    /// The table's schema.
    pub fn schema(&self) -> &SchemaRef {
        self.table.schema()
    }

    /// The value of the `column`th column. A dictionary column gives its value, not its key.
    #[inline]
    pub fn get(&self, column: usize) -> Result<Value<'_>> {
        let value = self.find(column).and_then(|(page_schema, slot, view, index)| {
            let cell = match view.cell(page_schema, slot, index, self.codebook()?)? {
                Cell::Coded(symbols, codes) => {
                    let texts = self.texts.get_or_init(|| {
                        Box::new(self.schema().fields().iter().map(|_| OnceBox::new()).collect())
                    });
                    Cell::Bytes(texts[column].get_or_init(|| {
                        let mut text = Vec::new();
                        symbols.expand(codes, &mut text);
                        Box::new(text)
                    }))
                }
                cell => cell,
            };
            self.value(column, cell)
        });
        value.map_err(|error| self.locate(error))
    }

    /// Calls `visit` with each column's number and value, in order. For a wide row this is much quicker
    /// than [`Row::get`], which checks the page's sections at every call.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(usize, Value<'_>)) -> Result<()> {
        let columns = &self.table.state.definition.columns;
        let (codebook, mut column, mut text) =
            (self.codebook().map_err(|error| self.locate(error))?, 0, Vec::new());
        for run in columns.chunk_by(|a, b| a.group == b.group) {
            let (page_schema, _, view, index) = self.find(column).map_err(|error| self.locate(error))?;
            for place in run {
                let value = match (&place.storage, view.word(page_schema, place.slot, index)) {
                    (DataType::Float64, Some(bits)) => Value::Float(f64::from_bits(bits)),
                    (DataType::Int64 | DataType::Timestamp(..), Some(bits))
                        if place.dictionaries.is_empty() =>
                    {
                        Value::Int(bits as i64)
                    }
                    _ => {
                        let cell = match view.cell(page_schema, place.slot, index, codebook) {
                            Ok(Cell::Coded(symbols, codes)) => {
                                text.clear();
                                symbols.expand(codes, &mut text);
                                Ok(Cell::Bytes(&text))
                            }
                            cell => cell,
                        };
                        cell.and_then(|cell| self.value(column, cell)).map_err(|error| self.locate(error))?
                    }
                };
                visit(column, value);
                column += 1;
            }
        }
        Ok(())
    }

    /// The digits of the `column`th column, as a whole number, if it is a `Decimal128` and not null.
    #[inline]
    pub fn decimal(&self, column: usize) -> Result<Option<i128>> {
        let read = || {
            let (page_schema, slot, view, index) = self.find(column)?;
            if !matches!(self.table.state.definition.columns[column].storage, DataType::Decimal128(..)) {
                return Ok(None);
            }
            Ok(match view.cell(page_schema, slot, index, self.codebook()?)? {
                Cell::Word(word) => Some((word as i64).into()),
                Cell::Bytes(bytes) => bytes.try_into().ok().map(i128::from_le_bytes),
                _ => None,
            })
        };
        read().map_err(|error| self.locate(error))
    }

    /// The value of the `column`th column, of any type, as an array of one.
    pub fn array(&self, column: usize) -> Result<ArrayRef> {
        let decode = || {
            let (page_schema, slot, view, index) = self.find(column)?;
            let slots = [slot];
            let mut decoder = Decoder::new(page_schema, self.codebook()?, &slots, 1, 0)?;
            decoder.append(&[Part::new(view, index..index + 1)])?;
            self.table.raise(column, decoder.finish()?.swap_remove(0))
        };
        decode().map_err(|error| self.locate(error))
    }

    #[cold]
    fn locate(&self, error: Error) -> Error {
        self.table.locate(error.in_rows(self.number..self.number + 1))
    }

    #[inline]
    fn find(&self, column: usize) -> Result<(&PageSchema, usize, PageView<'_>, usize)> {
        let definition = &self.table.state.definition;
        let Some(place) = definition.columns.get(column) else {
            let (name, count) = (self.table.name(), definition.columns.len());
            return Err(Error::OutOfRange(format!(
                "table {name:?} has {count} columns, so there is no column {column}"
            )));
        };
        let page = match (&self.first_page, place.group) {
            (Some(first), 0) => first,
            (_, group) => &self.later_pages[group - 1],
        };
        let page_schema = &definition.groups[place.group].page_schema;
        Ok((page_schema, place.slot, PageView::new(page_schema, &page.bytes, page.rows)?, page.index))
    }

    #[inline]
    fn codebook(&self) -> Result<&Codebook> {
        self.table.state.codebook(self.table.pager())
    }

    #[inline]
    fn value<'a>(&'a self, column: usize, cell: Cell<'a>) -> Result<Value<'a>> {
        let place = &self.table.state.definition.columns[column];
        let value = match cell {
            Cell::Null => Value::Null,
            Cell::Bool(value) => Value::Bool(value),
            Cell::Bytes(bytes) => from_bytes(&place.storage, bytes)?,
            Cell::Word(word) => from_word(&place.storage, word),
            Cell::Nested | Cell::Coded(..) => Value::Other,
        };
        let key = match value {
            Value::Int(key) if !place.dictionaries.is_empty() => key as usize,
            Value::UInt(key) if !place.dictionaries.is_empty() => key as usize,
            value => return Ok(value),
        };
        from_array(self.table.state.dictionary_values(self.table.pager(), place.dictionaries.start)?, key)
    }
}

/// `word` is an integer's value, or a float's bits.
#[inline]
fn from_word(data_type: &DataType, word: u64) -> Value<'static> {
    use DataType::*;
    match data_type {
        Int8 | Int16 | Int32 | Int64 | Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..)
        | Duration(_) => Value::Int(word as i64),
        UInt8 | UInt16 | UInt32 | UInt64 => Value::UInt(word),
        Float64 => Value::Float(f64::from_bits(word)),
        Float32 => Value::Float(f32::from_bits(word as u32).into()),
        Float16 => Value::Float(<Float16Type as ArrowPrimitiveType>::Native::from_bits(word as u16).into()),
        _ => Value::Other,
    }
}

#[inline]
fn from_bytes<'a>(data_type: &DataType, bytes: &'a [u8]) -> Result<Value<'a>> {
    use DataType::*;
    Ok(match (data_type, bytes) {
        (Utf8 | LargeUtf8, _) => {
            Value::Str(str::from_utf8(bytes).map_err(|_| Error::corrupt("a string is not UTF-8"))?)
        }
        (Binary | LargeBinary | FixedSizeBinary(_), _) => Value::Bytes(bytes),
        (_, &[a, b, c, d, e, f, g, h]) => from_word(data_type, u64::from_le_bytes([a, b, c, d, e, f, g, h])),
        (_, [.., last]) if bytes.len() < 8 => {
            let sign = if *last >= 0x80 && !data_type.is_unsigned_integer() { u64::MAX } else { 0 };
            from_word(data_type, bytes.iter().rev().fold(sign, |word, &byte| word << 8 | u64::from(byte)))
        }
        _ => Value::Other,
    })
}

fn from_array(values: &ArrayRef, key: usize) -> Result<Value<'_>> {
    if key >= values.len() {
        return Err(Error::corrupt("a key is past its dictionary"));
    }
    Ok(match values.data_type() {
        _ if values.is_null(key) => Value::Null,
        DataType::Utf8 => Value::Str(values.as_string::<i32>().value(key)),
        DataType::LargeUtf8 => Value::Str(values.as_string::<i64>().value(key)),
        DataType::Binary => Value::Bytes(values.as_binary::<i32>().value(key)),
        DataType::Boolean => Value::Bool(values.as_boolean().value(key)),
        DataType::Int32 => Value::Int(values.as_primitive::<Int32Type>().value(key).into()),
        DataType::Int64 => Value::Int(values.as_primitive::<Int64Type>().value(key)),
        DataType::Float32 => Value::Float(values.as_primitive::<Float32Type>().value(key).into()),
        DataType::Float64 => Value::Float(values.as_primitive::<Float64Type>().value(key)),
        _ => Value::Other,
    })
}
