//! The type that holds all of a column's cells, and the array of them.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, DurationMicrosecondArray, Float64Array, StringArray, Time64MicrosecondArray,
    TimestampMicrosecondArray,
};
use arrow_schema::{DataType, TimeUnit::Microsecond};
use chrono::NaiveTime;

use super::cells::Cell;
use crate::Result;
use crate::arrays::cast;

/// Below this every whole number is exactly a float.
const EXACT_MAX: f64 = (1u64 << 53) as f64;

#[derive(Clone, Default)]
pub(super) struct Column {
    /// `None` until a cell has a value.
    found: Option<DataType>,
    /// The first cell that is unlike those above it, and its row.
    pub odd: Option<(String, u32)>,
}

impl Column {
    pub fn add(&mut self, cell: &Cell, row: u32) {
        use DataType::{Date32, Duration, Float64, Int64, Time64, Timestamp, Utf8};
        let own = match cell {
            Cell::Null => return,
            Cell::Number(number) if number.fract() == 0.0 && number.abs() < EXACT_MAX => Int64,
            Cell::Number(_) => Float64,
            Cell::Text(_) => Utf8,
            Cell::Boolean(_) => DataType::Boolean,
            Cell::Moment(moment) if moment.time() == NaiveTime::MIN => Date32,
            Cell::Moment(_) => Timestamp(Microsecond, None),
            Cell::Time(_) => Time64(Microsecond),
            Cell::Duration(_) => Duration(Microsecond),
        };
        self.found = Some(match (self.found.take().unwrap_or_else(|| own.clone()), own) {
            (before, own) if before == own => own,
            (Int64, Float64) | (Float64, Int64) => Float64,
            (Date32, wider @ Timestamp(..)) | (wider @ Timestamp(..), Date32) => wider,
            (Time64(_), wider @ Duration(_)) | (wider @ Duration(_), Time64(_)) => wider,
            _ => {
                self.odd.get_or_insert_with(|| {
                    (cell.spelled().unwrap_or_default().chars().take(40).collect(), row)
                });
                Utf8
            }
        });
    }

    /// `None` for a column with no value.
    pub fn data_type(&self) -> Option<DataType> {
        self.found.clone()
    }
}

pub(super) fn texts(cells: &[Cell]) -> StringArray {
    cells.iter().map(Cell::spelled).collect()
}

/// `data_type` is the cells' own, or text.
pub(super) fn array(cells: &[Cell], data_type: &DataType) -> Result<ArrayRef> {
    let micros = || {
        cells.iter().map(|cell| match cell {
            Cell::Moment(moment) => Some(moment.and_utc().timestamp_micros()),
            Cell::Time(time) => (*time - NaiveTime::MIN).num_microseconds(),
            Cell::Duration(span) => span.num_microseconds(),
            _ => None,
        })
    };
    let array: ArrayRef = match data_type {
        DataType::Int64 | DataType::Float64 => Arc::new(
            cells
                .iter()
                .map(|cell| if let Cell::Number(number) = cell { Some(*number) } else { None })
                .collect::<Float64Array>(),
        ),
        DataType::Boolean => Arc::new(
            cells
                .iter()
                .map(|cell| if let Cell::Boolean(value) = cell { Some(*value) } else { None })
                .collect::<BooleanArray>(),
        ),
        DataType::Date32 | DataType::Timestamp(..) => {
            Arc::new(micros().collect::<TimestampMicrosecondArray>())
        }
        DataType::Time64(_) => Arc::new(micros().collect::<Time64MicrosecondArray>()),
        DataType::Duration(_) => Arc::new(micros().collect::<DurationMicrosecondArray>()),
        _ => Arc::new(texts(cells)),
    };
    Ok(cast(&array, data_type)?)
}
