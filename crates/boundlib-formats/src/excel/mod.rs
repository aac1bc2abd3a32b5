//! Excel workbooks, through calamine and rust_xlsxwriter. Each sheet is a table.

mod cells;
mod columns;
mod read;
mod write;

pub(crate) use read::open;
pub(crate) use write::Workbook;

/// Excel's own limits.
const ROWS_MAX: u32 = 1 << 20;
const COLUMNS_MAX: usize = 1 << 14;
const DAY_MICROS: i64 = 86_400_000_000;
/// An empty row is no row, so one of nulls has a blank cell in this format, which shows as General does.
const NULL_ROW_FORMAT: &str = "General;-General;General;@";
