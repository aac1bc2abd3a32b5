//! The stated limits. Input beyond them is refused before anything is written.

/// Columns in a table.
pub const COLUMNS_MAX: usize = 32_767;

/// Levels of lists, structs and the like in one column.
pub const NESTING_MAX: usize = 32;

/// The UTF-8 length of a member's name, or a tag's.
pub const MEMBER_NAME_BYTES_MAX: usize = 1024;

/// The UTF-8 length of a column's name.
pub const COLUMN_NAME_BYTES_MAX: usize = 4096;

/// A table's schema with all its metadata.
pub const SCHEMA_BYTES_MAX: usize = 64 << 20;

/// One row's values in one column group. Arrow's 32-bit offsets reach this far.
pub const ROW_BYTES_MAX: usize = (2 << 30) - 4096;

/// Columns in an index.
pub const INDEX_COLUMNS_MAX: usize = 32;

/// One row's values in an index, with a byte or so for each.
pub const KEY_BYTES_MAX: usize = 4096;

/// The largest page size that can be asked for.
pub const PAGE_BYTES_MAX: usize = 16 << 20;

/// The generations that a member can keep: as many as a generation data group can.
pub const GENERATIONS_MAX: usize = 999;

/// Rows in a table, or bytes in a blob.
pub const ROWS_MAX: u64 = 1 << 56;

/// The UTF-8 length of a filter's SQL text.
pub const FILTER_BYTES_MAX: usize = 4 << 20;

/// Comparisons, `and`s and `or`s in a filter's SQL text. A list after `in` counts as one.
pub const FILTER_OPERATORS_MAX: usize = 2000;

/// Levels of parentheses and `not` in a filter's SQL text.
pub const FILTER_DEPTH_MAX: usize = 32;
