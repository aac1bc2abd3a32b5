//! Outside files into and out of libraries. The command and the Python package both come through here.
//!
//! `boundlib-formats` knows files and no library; `boundlib` knows libraries and no file format. What takes both
//! is decided in this crate: members' names, the one transaction of an import, and which files are not to be touched.

#![warn(missing_docs)]

mod compare;
mod directory;
mod error;
mod export;
mod export_all;
pub mod flags;
mod import;
mod own_files;
mod plain;
pub mod polars;
mod rejects;
mod statistics;
mod text_types;
mod usage;

pub use compare::{ColumnDifference, Compare, Comparison, LoneRow, Side, ValueDifference};
pub use error::{Error, Result, atomically};
pub use export::{export_blob, export_rows};
pub use export_all::{Exported, ExportedMember, export_all};
pub use import::{Import, Imported, ImportedTable};
pub use own_files::is_own_file;
pub use statistics::{Description, describe, frequencies};
pub use usage::{HeldUsage, record_job_failure, record_usage};
