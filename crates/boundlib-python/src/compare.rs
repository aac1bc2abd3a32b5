//! `boundlib.compare`.

use boundlib_formats::Watch;
use boundlib_interchange::{Compare, Side};
use pyo3::prelude::*;

use crate::errors::from_interchange;
use crate::files::from_json;
use crate::gil::{check_interrupt, released};
use crate::library::report;
use crate::snapshot::TableSnapshot;

/// Each side is a snapshot or a path.
#[pyfunction]
pub fn compare<'py>(
    sides: [Bound<'py, PyAny>; 2],
    key: Vec<String>,
    tolerance: f64,
    listed_max: usize,
    reading: &str,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, mut compare) = (sides[0].py(), Compare::default());
    (compare.key, compare.tolerance, compare.listed_max) = (key, tolerance, listed_max);
    compare.reading = from_json(py, reading)?;
    compare.reading.watch = Some(Watch::new(|_| check_interrupt()));
    let side = |given: &Bound<'_, PyAny>| match given.cast::<TableSnapshot>() {
        Ok(snapshot) => Ok(Side::Table(snapshot.get().inner.clone())),
        Err(_) => given.extract().map(Side::File),
    };
    let (left, right) = (side(&sides[0])?, side(&sides[1])?);
    let found = released(py, move || Ok(compare.run(&left, &right)))?;
    report(py, &found.map_err(|error| from_interchange(py, error))?)
}
