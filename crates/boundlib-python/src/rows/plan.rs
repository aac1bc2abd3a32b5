//! What can be worked out once for a schema: its keys, and how each column converts.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use boundlib::arrow_schema::{DataType, Field, SchemaRef, TimeUnit};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString, PyType};

use super::temporal::Zone;
use crate::arrow::export_schema;

/// Beyond this many plans the cache starts again, so schemas that have gone cannot pile up.
const PLANS_MAX: usize = 256;

pub enum Kind {
    /// Nulls, Booleans, numbers, text and bytes: the value says what it is.
    Plain,
    Date(i64),
    Time(TimeUnit),
    Timestamp(TimeUnit, Option<Zone>),
    Duration(TimeUnit),
    /// With the text that follows its digits, such as `E-2`.
    Decimal(String),
    /// Nested and extension types, which pyarrow converts.
    Other,
}

pub struct Column {
    pub key: Py<PyString>,
    pub kind: Kind,
}

pub struct Plan {
    pub schema: SchemaRef,
    pub columns: Vec<Column>,
    /// A row of None. Copying it is quicker than growing a dict key by key.
    pub blank_row: Py<PyDict>,
    pyarrow_schema: PyOnceLock<Py<PyAny>>,
}

/// Plans by the address of their schema, which each keeps alive. The lock is only taken under the
/// GIL and around no Python code, so it is never contended, and never held across a fork.
fn plans() -> MutexGuard<'static, BTreeMap<usize, Arc<Plan>>> {
    static PLANS: Mutex<BTreeMap<usize, Arc<Plan>>> = Mutex::new(BTreeMap::new());
    PLANS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn decimal_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static DECIMAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    DECIMAL.import(py, "decimal", "Decimal")
}

impl Plan {
    pub fn of(py: Python<'_>, schema: &SchemaRef) -> PyResult<Arc<Plan>> {
        let address = Arc::as_ptr(schema).addr();
        if let Some(plan) = plans().get(&address) {
            return Ok(plan.clone());
        }
        let plan = Arc::new(Plan::new(py, schema)?);
        let full = plans().len() >= PLANS_MAX;
        let _evicted = full.then(|| std::mem::take(&mut *plans()));
        let _replaced = plans().insert(address, plan.clone());
        Ok(plan)
    }

    fn new(py: Python<'_>, schema: &SchemaRef) -> PyResult<Plan> {
        let blank_row = PyDict::new(py);
        let mut columns = Vec::with_capacity(schema.fields().len());
        for field in schema.fields() {
            // Interned, so that a literal key in the user's code matches by address.
            let key = PyString::intern(py, field.name());
            blank_row.set_item(&key, py.None())?;
            columns.push(Column { key: key.unbind(), kind: Kind::of(py, field) });
        }
        let (schema, blank_row) = (schema.clone(), blank_row.unbind());
        Ok(Plan { schema, columns, blank_row, pyarrow_schema: PyOnceLock::new() })
    }

    pub fn pyarrow_schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        if let Some(schema) = self.pyarrow_schema.get(py) {
            return Ok(schema.bind(py).clone());
        }
        // Made outside the cell's lock, which a fork could otherwise inherit in the locked state.
        let schema = export_schema(py, &self.schema)?;
        let _ = self.pyarrow_schema.set(py, schema.clone().unbind());
        Ok(schema)
    }
}

impl Kind {
    fn of(py: Python<'_>, field: &Field) -> Kind {
        use DataType::*;
        const MILLISECONDS_PER_DAY: i64 = 86_400_000;
        if field.extension_type_name().is_some() {
            return Kind::Other;
        }
        let data_type = match field.data_type() {
            Dictionary(_, values) => values,
            other => other,
        };
        match data_type {
            Null | Boolean | Utf8 | LargeUtf8 | Binary | LargeBinary | FixedSizeBinary(_) => Kind::Plain,
            number if number.is_integer() || number.is_floating() => Kind::Plain,
            Date32 => Kind::Date(1),
            Date64 => Kind::Date(MILLISECONDS_PER_DAY),
            Time32(unit) | Time64(unit) => Kind::Time(*unit),
            Timestamp(unit, None) => Kind::Timestamp(*unit, None),
            Timestamp(unit, Some(zone)) => {
                Zone::named(py, zone).map_or(Kind::Other, |zone| Kind::Timestamp(*unit, Some(zone)))
            }
            Duration(unit) => Kind::Duration(*unit),
            Decimal128(_, scale) => Kind::Decimal(format!("E{}", -i32::from(*scale))),
            _ => Kind::Other,
        }
    }
}
