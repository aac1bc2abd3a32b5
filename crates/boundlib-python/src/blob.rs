//! Blobs to and from Python's file objects.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::from_io;
use crate::gil::{Held, released};

/// A Python object with `read(size)`.
pub struct FileSource(pub Py<PyAny>);

impl Read for FileSource {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Python::attach(|py| {
            py.check_signals()?;
            let chunk = self.0.bind(py).call_method1("read", (buffer.len(),))?;
            match chunk.extract::<&[u8]>() {
                Ok(bytes) if bytes.len() <= buffer.len() => {
                    buffer[..bytes.len()].copy_from_slice(bytes);
                    Ok(bytes.len())
                }
                _ => {
                    let message = "read(size) must return at most size bytes; open the file in binary mode";
                    Err(crate::errors::raise(py, "InvalidTypeError", message))
                }
            }
        })
        .map_err(|error: PyErr| io::Error::other(error))
    }
}

/// Reads exactly `length` bytes straight into a new `bytes`.
pub fn read_bytes<'py>(
    py: Python<'py>,
    blob: &mut (impl Read + Send),
    length: u64,
) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, length.try_into()?, |buffer| {
        released(py, || Ok(blob.read_exact(buffer)))?.map_err(|error| blob_error(py, error))
    })
}

fn blob_error(py: Python<'_>, error: io::Error) -> PyErr {
    let message = error.to_string();
    from_io(py, error, message)
}

/// One snapshot of a blob. The position is kept by the Python file object on top.
#[pyclass(frozen, module = "boundlib._native")]
pub struct BlobReader {
    blob: Held<Mutex<boundlib::BlobReader>>,
    #[pyo3(get)]
    size: u64,
}

impl From<boundlib::BlobReader> for BlobReader {
    fn from(blob: boundlib::BlobReader) -> Self {
        BlobReader { size: blob.len(), blob: Held::new(Mutex::new(blob)) }
    }
}

#[pymethods]
impl BlobReader {
    fn read_at<'py>(&self, py: Python<'py>, position: u64, length: u64) -> PyResult<Bound<'py, PyBytes>> {
        let length = length.min(self.size.saturating_sub(position));
        read_bytes(py, &mut ReadAt { blob: &self.blob, position }, length)
    }
}

/// Takes the lock inside `read`, where the GIL has been released.
struct ReadAt<'a> {
    blob: &'a Mutex<boundlib::BlobReader>,
    position: u64,
}

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut blob = self.blob.lock().unwrap_or_else(PoisonError::into_inner);
        if blob.stream_position()? != self.position {
            blob.seek(SeekFrom::Start(self.position))?;
        }
        let count = blob.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}
