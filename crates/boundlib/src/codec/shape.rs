//! How values of each Arrow type lie in a page.

use arrow_schema::{DataType, UnionMode};

use crate::error::{Error, Result};

/// With fewer rows than this, a column's run in a page is too short to speed a scan, and one row would touch
/// most of the page's cache lines.
const BY_COLUMN_ROWS_MIN: usize = 16;

#[derive(Clone, Debug)]
pub(super) enum Shape {
    Null,
    Bool,
    Fixed { width: usize, is_float: bool },
    Bytes { large: bool },
    List { large: bool, child: Box<Shape> },
    FixedList { length: usize, child: Box<Shape> },
    Struct(Vec<Shape>),
    Union { dense: bool, children: Vec<(i8, Shape)> },
    Runs { end_width: usize, child: Box<Shape> },
}

impl Shape {
    /// For a storage type: one with no dictionaries or views in it.
    fn of(data_type: &DataType) -> Result<Shape> {
        let unsupported = || Error::Schema(format!("the type {data_type} can't be stored"));
        let child = |data_type| Shape::of(data_type).map(Box::new);
        let size = |size: i32| usize::try_from(size).map_err(|_| unsupported());
        Ok(match data_type {
            DataType::Null => Shape::Null,
            DataType::Boolean => Shape::Bool,
            DataType::FixedSizeBinary(width) => Shape::Fixed { width: size(*width)?, is_float: false },
            DataType::Binary | DataType::Utf8 => Shape::Bytes { large: false },
            DataType::LargeBinary | DataType::LargeUtf8 => Shape::Bytes { large: true },
            DataType::List(item) | DataType::Map(item, _) => {
                Shape::List { large: false, child: child(item.data_type())? }
            }
            DataType::LargeList(item) => Shape::List { large: true, child: child(item.data_type())? },
            DataType::FixedSizeList(item, length) => {
                Shape::FixedList { length: size(*length)?, child: child(item.data_type())? }
            }
            DataType::Struct(fields) => {
                Shape::Struct(fields.iter().map(|field| Shape::of(field.data_type())).collect::<Result<_>>()?)
            }
            DataType::Union(fields, mode) => {
                let children = fields.iter().map(|(id, field)| Ok((id, Shape::of(field.data_type())?)));
                Shape::Union { dense: *mode == UnionMode::Dense, children: children.collect::<Result<_>>()? }
            }
            DataType::RunEndEncoded(ends, values) => Shape::Runs {
                end_width: ends.data_type().primitive_width().ok_or_else(unsupported)?,
                child: child(values.data_type())?,
            },
            other => Shape::Fixed {
                width: other.primitive_width().ok_or_else(unsupported)?,
                is_float: other.is_floating(),
            },
        })
    }

    /// The most rows that one Arrow array of this shape can hold, as far as the type alone says.
    fn rows_max(&self) -> usize {
        match self {
            Shape::Runs { end_width: 2, .. } => i16::MAX as usize,
            Shape::Struct(children) => children.iter().map(Shape::rows_max).min().unwrap_or(usize::MAX),
            Shape::Union { children, .. } => {
                children.iter().map(|(_, child)| child.rows_max()).min().unwrap_or(usize::MAX)
            }
            Shape::FixedList { length, child } => (child.rows_max() / length.max(&1)).max(1),
            _ => usize::MAX,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Position {
    /// The `index`th fixed-width column, after `before` bytes for each row.
    Fixed { index: usize, before: usize, width: usize },
    /// The `index`th of the others.
    Variable { index: usize },
}

#[derive(Debug)]
pub(super) struct Slot {
    pub data_type: DataType,
    pub shape: Shape,
    pub position: Position,
}

/// The columns of a page.
#[derive(Debug)]
pub(crate) struct PageShape {
    pub(super) slots: Vec<Slot>,
    pub(super) fixed_columns: usize,
    pub(super) fixed_row_bytes: usize,
    pub(super) variable_columns: usize,
    rows_max: usize,
}

impl PageShape {
    pub fn new(storage_types: impl IntoIterator<Item = DataType>) -> Result<PageShape> {
        let mut page = PageShape {
            slots: Vec::new(),
            fixed_columns: 0,
            fixed_row_bytes: 0,
            variable_columns: 0,
            rows_max: usize::MAX,
        };
        for data_type in storage_types {
            let shape = Shape::of(&data_type)?;
            let position = if let Shape::Fixed { width, .. } = shape {
                page.fixed_columns += 1;
                page.fixed_row_bytes += width;
                Position::Fixed { index: page.fixed_columns - 1, before: page.fixed_row_bytes - width, width }
            } else {
                page.variable_columns += 1;
                Position::Variable { index: page.variable_columns - 1 }
            };
            page.rows_max = page.rows_max.min(shape.rows_max());
            page.slots.push(Slot { data_type, shape, position });
        }
        Ok(page)
    }

    /// The most rows that one batch of these columns can hold.
    pub fn rows_max(&self) -> usize {
        self.rows_max
    }

    /// Whether a page of this many rows is written with its fixed-width values row by row.
    #[inline]
    pub(super) fn goes_by_row(&self, rows: usize) -> bool {
        rows < BY_COLUMN_ROWS_MIN
    }

    pub fn all_slots(&self) -> Vec<usize> {
        (0..self.slots.len()).collect()
    }
}
