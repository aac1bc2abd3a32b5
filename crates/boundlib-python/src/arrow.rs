//! Arrow data to and from Python, without copying, through the C data interface.
#![allow(unsafe_code)]

use std::sync::Arc;

use boundlib::arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use boundlib::arrow_array::ffi_stream::FFI_ArrowArrayStream;
use boundlib::arrow_array::{Array, RecordBatch, RecordBatchOptions, RecordBatchReader, StructArray};
use boundlib::arrow_schema::{ArrowError, DataType, Schema, SchemaRef};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyType};

use crate::errors::{from_arrow, raise};
use crate::validate::{check_column, check_parts};

/// Arrow converts schemas by recursion. This bound protects the stack; the core has a lower one.
const NESTING_MAX: usize = 128;

/// Reads the schema of any object with `__arrow_c_schema__`.
pub fn import_schema(object: &Bound<'_, PyAny>) -> PyResult<SchemaRef> {
    schema_in(&object.call_method0(intern!(object.py(), "__arrow_c_schema__"))?.cast_into()?)
}

/// Takes the batch of any object with `__arrow_c_array__`.
pub fn import_batch(object: &Bound<'_, PyAny>) -> PyResult<RecordBatch> {
    let py = object.py();
    let (schema, array): (Bound<'_, PyCapsule>, Bound<'_, PyCapsule>) =
        object.call_method0(intern!(py, "__arrow_c_array__"))?.extract()?;
    let schema = schema_in(&schema)?;
    let array = array.pointer_checked(Some(c"arrow_array"))?;
    // SAFETY: a capsule of this name holds an `ArrowArray`, which its consumer may move out, and the
    // protocol has the producer describe it by the schema that came with it.
    unsafe { batch_of(py, FFI_ArrowArray::from_raw(array.as_ptr().cast()), schema) }
}

/// Takes a `pyarrow.RecordBatch` that has just the columns of `schema`, and spares converting its own.
/// `exported` is that schema from [`export_schema`].
pub fn import_matching_batch(
    object: &Bound<'_, PyAny>,
    schema: &SchemaRef,
    exported: &Bound<'_, PyAny>,
) -> PyResult<Option<RecordBatch>> {
    let py = object.py();
    if !object.is_exact_instance(batch_class(py)?) || !object.getattr(intern!(py, "schema"))?.eq(exported)? {
        return Ok(None);
    }
    let mut array = FFI_ArrowArray::empty();
    object.call_method1(intern!(py, "_export_to_c"), ((&raw mut array).expose_provenance(),))?;
    // SAFETY: pyarrow has filled in the array, and found that its types are the schema's.
    unsafe { batch_of(py, array, schema.clone()) }.map(Some)
}

/// # Safety
///
/// `array` must be a struct of the schema's columns.
unsafe fn batch_of(py: Python<'_>, array: FFI_ArrowArray, schema: SchemaRef) -> PyResult<RecordBatch> {
    let malformed = |what: &str, cause: ArrowError| {
        raise(
            py,
            "InvalidError",
            format!("{what} is not valid Arrow data ({cause}). Correct what produced it."),
        )
    };
    let data_type = DataType::Struct(schema.fields().clone());
    // SAFETY: the caller has promised it.
    let data =
        check_parts(&array, &data_type).and_then(|()| unsafe { from_ffi_and_data_type(array, data_type) });
    let data = data.map_err(|cause| malformed("a batch", cause))?;
    for (column, field) in data.child_data().iter().zip(schema.fields()) {
        let is_short = column.len() < data.offset() + data.len();
        let checked = if is_short {
            Err(ArrowError::CDataInterface("it is shorter than its batch".into()))
        } else {
            check_column(column)
        };
        checked.map_err(|cause| malformed(&format!("column {:?}", field.name()), cause))?;
    }
    let options = RecordBatchOptions::new().with_row_count(Some(data.len()));
    RecordBatch::try_new_with_options(schema, StructArray::from(data).into_parts().1, &options)
        .map_err(|error| from_arrow(py, error))
}

fn batch_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    CLASS.import(py, "pyarrow", "RecordBatch")
}

fn schema_in(capsule: &Bound<'_, PyCapsule>) -> PyResult<SchemaRef> {
    let py = capsule.py();
    let pointer = capsule.pointer_checked(Some(c"arrow_schema"))?;
    // SAFETY: a capsule of this name holds an `ArrowSchema`, and outlives this borrow.
    let schema = unsafe { pointer.cast::<FFI_ArrowSchema>().as_ref() };
    if let Some(column) = schema.children().find(|column| is_deeper(column, NESTING_MAX)) {
        let name = column.name().unwrap_or_default();
        return Err(raise(py, "LimitError", format!("column {name:?} is nested too deeply; flatten it")));
    }
    Schema::try_from(schema).map(Arc::new).map_err(|error| {
        let way_out = "types must be Arrow's own, and names and metadata must be UTF-8 text";
        raise(py, "SchemaError", format!("cannot store this schema ({error}); {way_out}"))
    })
}

fn is_deeper(schema: &FFI_ArrowSchema, levels: usize) -> bool {
    levels == 0 || schema.children().chain(schema.dictionary()).any(|child| is_deeper(child, levels - 1))
}

/// Makes a `pyarrow.Schema`.
pub fn export_schema<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Bound<'py, PyAny>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let schema = FFI_ArrowSchema::try_from(schema).map_err(|error| from_arrow(py, error))?;
    let capsule = PyCapsule::new_with_value(py, schema, c"arrow_schema")?;
    CLASS.import(py, "pyarrow", "Schema")?.call_method1(intern!(py, "_import_from_c_capsule"), (capsule,))
}

/// Makes a `pyarrow.RecordBatch`. `schema` is the batch's own, from [`export_schema`]: converting
/// it again for each batch would cost more than the batch does.
pub fn export_batch<'py>(batch: RecordBatch, schema: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let py = schema.py();
    // pyarrow moves the array out; should it fail first, dropping this releases it.
    let mut array = FFI_ArrowArray::new(&StructArray::from(batch).into_data());
    let address = (&raw mut array).expose_provenance();
    batch_class(py)?.call_method1(intern!(py, "_import_from_c"), (address, schema))
}

/// Makes a stream capsule, which any thread can read without the GIL.
pub fn export_stream(
    py: Python<'_>,
    reader: impl RecordBatchReader + Send + 'static,
) -> PyResult<Bound<'_, PyCapsule>> {
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), c"arrow_array_stream")
}
