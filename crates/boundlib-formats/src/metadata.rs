//! The keys of field and schema metadata that formats share. Tables keep them, so their spelling is for good.

/// A description of a column or a table.
pub(crate) const LABEL: &str = "label";
/// How SAS prints a column, as in `DATE9.`.
pub(crate) const FORMAT: &str = "format";
/// How SAS reads a column from text.
pub(crate) const INFORMAT: &str = "informat";
/// The bytes that a value has in a record of fixed width.
pub(crate) const LENGTH: &str = "length";
/// A COBOL field's picture.
pub(crate) const PICTURE: &str = "picture";
/// The `strftime` pattern by which a record's field was read as a date or time.
pub(crate) const PATTERN: &str = "pattern";
/// The labels of a column's values: see [`crate::value_labels`].
pub(crate) const VALUE_LABELS: &str = "value_labels";
/// On a column of special missing letters, the name of the column that they belong to.
pub(crate) const LETTERS_OF: &str = "special_missing_of";
/// `days` on a timestamp that SAS stores as a date with a fraction.
pub(crate) const SAS_UNIT: &str = "sas_unit";
