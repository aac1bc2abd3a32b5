//! Outside files to and from Arrow streams: CSV, JSON Lines, Parquet, Arrow IPC, Excel, pandas' HDF5, SAS, Stata,
//! Dataset-JSON and mainframe records.
//!
//! [`Source`] reads a file as one or more tables, and [`export`] writes a stream as a file. Both work in
//! bounded memory.

#![warn(missing_docs)]

mod arrays;
mod code_page;
mod columnar;
mod encoding;
mod error;
mod excel;
mod export;
mod format;
mod guessing;
mod hdf5;
mod hex_float;
mod input;
mod limits;
mod mainframe;
mod metadata;
mod missing_letters;
mod options;
mod padding;
mod parallel;
mod report;
mod sas;
mod source;
mod spool;
mod stata;
mod text;
mod value_labels;

pub use error::{Error, Result};
pub use export::{export, export_bytes, export_to, export_workbook};
pub use format::{Format, table_name};
pub use options::{
    BadValues, ByteOrder, DescriptorLengths, ExportOptions, FloatFormat, ImportOptions, RecordFormat,
    RecordOptions,
};
pub use report::{Reject, Report, Watch};
pub use source::{Source, Table};
pub use value_labels::ValueLabels;
