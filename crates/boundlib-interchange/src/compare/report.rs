//! What a comparison found.

use serde::{Serialize, Serializer};

/// How two tables differ. Values are given as text, and a null as `None`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// Whether nothing differs.
    pub equal: bool,
    /// The rows on the left.
    pub left_rows: u64,
    /// The rows on the right.
    pub right_rows: u64,
    /// The rows that have a partner.
    pub paired_rows: u64,
    /// The columns that the right lacks.
    pub columns_only_left: Vec<String>,
    /// The columns that the left lacks.
    pub columns_only_right: Vec<String>,
    /// The columns whose types differ. Their values are compared all the same.
    pub types: Vec<ColumnDifference>,
    /// The labels that differ.
    pub labels: Vec<ColumnDifference>,
    /// How many rows on the left have no partner.
    pub rows_only_left: u64,
    /// How many on the right have none.
    pub rows_only_right: u64,
    /// The first of those on the left.
    pub first_only_left: Vec<LoneRow>,
    /// The first of those on the right.
    pub first_only_right: Vec<LoneRow>,
    /// The pairs in which any value differs.
    pub differing_rows: u64,
    /// The columns in which values differ, each with how many do.
    #[serde(serialize_with = "as_map")]
    pub differing_values: Vec<(String, u64)>,
    /// The first of those values, in the order of the left.
    pub first_differences: Vec<ValueDifference>,
    /// What was guessed in reading a file.
    pub notes: Vec<String>,
}

fn as_map<S: Serializer>(pairs: &[(String, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, count)| (name, count)))
}

/// A type or a label that differs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ColumnDifference {
    /// `None` for the table's own label.
    pub column: Option<String>,
    /// What the left has.
    pub left: Option<String>,
    /// What the right has.
    pub right: Option<String>,
}

/// A row that has no partner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LoneRow {
    /// Its number on its own side.
    pub row: u64,
    /// A value for each column of the key.
    pub key: Vec<Option<String>>,
}

/// A value that differs between two paired rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ValueDifference {
    /// The row's number on the left.
    pub left_row: u64,
    /// Its partner's number on the right.
    pub right_row: u64,
    /// A value for each column of the key.
    pub key: Vec<Option<String>>,
    /// The column.
    pub column: String,
    /// The value on the left.
    pub left: Option<String>,
    /// The value on the right.
    pub right: Option<String>,
}
