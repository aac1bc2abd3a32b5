//! `boundlib._native`: the private extension module under the `boundlib` Python package.
//!
//! The package's classes derive from the ones here, so the calls that count microseconds
//! (`table[i]`, a small `append`) reach Rust without running any Python. The rest take
//! arguments that the package has already put in order.

mod arrow;
mod blob;
mod compare;
mod engines;
mod errors;
mod files;
mod gil;
mod library;
mod matches;
mod mover;
mod options;
mod rows;
mod snapshot;
mod source;
mod table;
mod transaction;
mod validate;
mod work;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    boundlib::set_interrupt_check(gil::check_interrupt);
    boundlib_interchange::record_usage();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<blob::BlobReader>()?;
    module.add_class::<library::Library>()?;
    module.add_class::<transaction::Transaction>()?;
    module.add_class::<matches::MatchScan>()?;
    module.add_class::<matches::Matches>()?;
    module.add_class::<snapshot::Scan>()?;
    module.add_class::<snapshot::TableSnapshot>()?;
    module.add_class::<table::Table>()?;
    module.add_function(wrap_pyfunction!(files::export_all, module)?)?;
    module.add_function(wrap_pyfunction!(compare::compare, module)?)?;
    module.add_function(wrap_pyfunction!(matches::schema_entries, module)?)?;
    module.add_function(wrap_pyfunction!(files::export_file, module)?)?;
    module.add_function(wrap_pyfunction!(files::format_size, module)?)?;
    module.add_function(wrap_pyfunction!(files::import_file, module)?)?;
    module.add_function(wrap_pyfunction!(files::record_job_failure, module)?)?;
    module.add_function(wrap_pyfunction!(files::run_command, module)?)?;
    module.add_function(wrap_pyfunction!(files::with_labels, module)?)?;
    module.add_function(wrap_pyfunction!(library::open, module)?)?;
    module.add_function(wrap_pyfunction!(library::open_snapshot, module)?)?;
    module.add_function(wrap_pyfunction!(mover::copy, module)?)?;
    module.add_function(wrap_pyfunction!(library::salvage, module)?)?;
    module.add_function(wrap_pyfunction!(options::parse_size, module)?)?;
    module.add_function(wrap_pyfunction!(work::work, module)?)?;
    Ok(())
}
