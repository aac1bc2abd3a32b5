//! How values of each Arrow type lie in a page.

use arrow_schema::{DataType, UnionMode};

use crate::error::{Error, Result};

/// With fewer rows than this, a column's run in a page is too short to speed a scan, and one row would touch
/// most of the page's cache lines.
const BY_COLUMN_ROWS_MIN: usize = 16;

/// What the bytes of a fixed-width value are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Number {
    Signed,
    Unsigned,
    Float,
    /// Not one number: an interval, or fixed-size binary.
    Opaque,
}

#[derive(Clone, Debug)]
pub(crate) enum Physical {
    Null,
    Bool,
    Fixed { width: usize, number: Number },
    Bytes { large: bool },
    List { large: bool, child: Box<Physical> },
    FixedList { length: usize, child: Box<Physical> },
    Struct(Vec<Physical>),
    Union { dense: bool, children: Vec<(i8, Physical)> },
    Runs { end_width: usize, child: Box<Physical> },
}

impl Physical {
    /// For a storage type: one with no dictionaries or views in it.
    fn of(data_type: &DataType) -> Result<Physical> {
        let unsupported = || Error::Schema(format!("the type {data_type} can't be stored"));
        let child = |data_type| Physical::of(data_type).map(Box::new);
        let size = |size: i32| usize::try_from(size).map_err(|_| unsupported());
        Ok(match data_type {
            DataType::Null => Physical::Null,
            DataType::Boolean => Physical::Bool,
            DataType::FixedSizeBinary(width) => {
                Physical::Fixed { width: size(*width)?, number: Number::Opaque }
            }
            DataType::Binary | DataType::Utf8 => Physical::Bytes { large: false },
            DataType::LargeBinary | DataType::LargeUtf8 => Physical::Bytes { large: true },
            DataType::List(item) | DataType::Map(item, _) => {
                Physical::List { large: false, child: child(item.data_type())? }
            }
            DataType::LargeList(item) => Physical::List { large: true, child: child(item.data_type())? },
            DataType::FixedSizeList(item, length) => {
                Physical::FixedList { length: size(*length)?, child: child(item.data_type())? }
            }
            DataType::Struct(fields) => Physical::Struct(
                fields.iter().map(|field| Physical::of(field.data_type())).collect::<Result<_>>()?,
            ),
            DataType::Union(fields, mode) => {
                let children = fields.iter().map(|(id, field)| Ok((id, Physical::of(field.data_type())?)));
                Physical::Union {
                    dense: *mode == UnionMode::Dense,
                    children: children.collect::<Result<_>>()?,
                }
            }
            DataType::RunEndEncoded(ends, values) => Physical::Runs {
                end_width: ends.data_type().primitive_width().ok_or_else(unsupported)?,
                child: child(values.data_type())?,
            },
            other => Physical::Fixed {
                width: other.primitive_width().ok_or_else(unsupported)?,
                number: match other {
                    DataType::Interval(_) => Number::Opaque,
                    _ if other.is_floating() => Number::Float,
                    _ if other.is_unsigned_integer() => Number::Unsigned,
                    _ => Number::Signed,
                },
            },
        })
    }

    /// The most rows that one Arrow array of this type can hold, as far as the type alone says.
    fn rows_max(&self) -> usize {
        match self {
            Physical::Runs { end_width: 2, .. } => i16::MAX as usize,
            Physical::Struct(children) => children.iter().map(Physical::rows_max).min().unwrap_or(usize::MAX),
            Physical::Union { children, .. } => {
                children.iter().map(|(_, child)| child.rows_max()).min().unwrap_or(usize::MAX)
            }
            Physical::FixedList { length, child } => (child.rows_max() / length.max(&1)).max(1),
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
    pub physical: Physical,
    pub position: Position,
}

/// The columns of a page.
#[derive(Debug)]
pub(crate) struct PageSchema {
    pub(super) slots: Vec<Slot>,
    pub(super) fixed_columns: usize,
    pub(super) fixed_row_bytes: usize,
    pub(super) variable_columns: usize,
    rows_max: usize,
}

impl PageSchema {
    pub fn new(storage_types: impl IntoIterator<Item = DataType>) -> Result<PageSchema> {
        let mut page = PageSchema {
            slots: Vec::new(),
            fixed_columns: 0,
            fixed_row_bytes: 0,
            variable_columns: 0,
            rows_max: usize::MAX,
        };
        for data_type in storage_types {
            let physical = Physical::of(&data_type)?;
            let position = if let Physical::Fixed { width, .. } = physical {
                page.fixed_columns += 1;
                page.fixed_row_bytes += width;
                Position::Fixed { index: page.fixed_columns - 1, before: page.fixed_row_bytes - width, width }
            } else {
                page.variable_columns += 1;
                Position::Variable { index: page.variable_columns - 1 }
            };
            page.rows_max = page.rows_max.min(physical.rows_max());
            page.slots.push(Slot { data_type, physical, position });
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
