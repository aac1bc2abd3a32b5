//! The HDF5 files of pandas' `HDFStore`, whose layout only pandas knows.
//!
//! A Python process reads the file, and sends each key as an Arrow stream. Its program is the package's
//! `_pandas/hdf5.py`, which also keeps the file's pickles from running.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow_ipc::reader::StreamReader;

use crate::input::Input;
use crate::source::{Table, Tables};
use crate::{Error, ImportOptions, Report, Result};

/// The entry of a stream's metadata that has its key.
const NAME_KEY: &str = "boundlib:member";

/// The empty entry of `sys.path` is the working directory, where the file's sender may have left modules too.
const PROGRAM: &str = "
import sys
sys.path[:] = filter(None, sys.path)
try:
    from boundlib._pandas.hdf5 import main
except ImportError as error:
    sys.exit(f'{error} in {sys.executable}. HDF5 files need the Python package with its [hdf5] extra.')
main(*sys.argv[1:])
";

pub(crate) fn open(input: &Input, options: &ImportOptions) -> Result<Box<dyn Tables>> {
    let python = options.python.clone().unwrap_or_else(|| PathBuf::from("python3"));
    let messages = tempfile::tempfile()?;
    let mut child = Command::new(&python)
        .args(["-c", PROGRAM, if options.trust { "trusted" } else { "untrusted" }])
        .args(&options.member)
        .stdin(input.seekable()?.into_file()?)
        .stdout(Stdio::piped())
        .stderr(messages.try_clone()?)
        .spawn()
        .map_err(|cause| {
            Error::Invalid(format!(
                "HDF5 files are read by pandas, and {} won't start ({cause}). Name another with --python.",
                python.display()
            ))
        })?;
    let output = child.stdout.take().ok_or_else(|| io::Error::from(io::ErrorKind::BrokenPipe))?;
    let reader = Reader { child, output: BufReader::new(output), messages };
    let pipe = Pipe(Arc::new(Mutex::new(reader)));
    Ok(Box::new(Keys { pipe, stream: Arc::default(), report: input.report.clone() }))
}

/// The Python process. It is ended if the import stops first.
struct Reader {
    child: Child,
    output: BufReader<ChildStdout>,
    messages: File,
}

impl Reader {
    /// Once the output has ended: the process's notes, or why it failed.
    fn outcome(&mut self) -> Result<Vec<String>> {
        let (status, mut bytes) = (self.child.wait()?, Vec::new());
        self.messages.rewind()?;
        self.messages.read_to_end(&mut bytes)?;
        let mut lines: Vec<String> = String::from_utf8_lossy(&bytes).lines().map(String::from).collect();
        match status.success() {
            true => Ok(lines),
            false => {
                Err(Error::Malformed(lines.pop().unwrap_or_else(|| format!("pandas ended with {status}"))))
            }
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The process's output, which each key's stream reads in its turn.
#[derive(Clone)]
struct Pipe(Arc<Mutex<Reader>>);

impl Read for Pipe {
    /// A stream may stop without its end marker, so a failure must not look like the end of the output.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut reader = lock(&self.0);
        match reader.output.read(buffer)? {
            0 if !buffer.is_empty() => {
                reader.outcome().map(|_| 0).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
            }
            length => Ok(length),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Keys {
    pipe: Pipe,
    /// The last key's stream, which must be read to its end before the next begins.
    stream: Arc<Mutex<Option<StreamReader<Pipe>>>>,
    report: Report,
}

impl Tables for Keys {
    fn next_table(&mut self) -> Result<Option<Table>> {
        lock(&self.stream).take().into_iter().flatten().try_for_each(|batch| batch.map(drop))?;
        if lock(&self.pipe.0).output.fill_buf()?.is_empty() {
            lock(&self.pipe.0).outcome()?.into_iter().for_each(|note| self.report.note(note));
            return Ok(None);
        }
        let stream = StreamReader::try_new(self.pipe.clone(), None)?;
        let mut schema = stream.schema().as_ref().clone();
        let name = schema.metadata.remove(NAME_KEY);
        *lock(&self.stream) = Some(stream);
        let stream = self.stream.clone();
        let batches = std::iter::from_fn(move || Some(lock(&stream).as_mut()?.next()?.map_err(Error::from)));
        Ok(Some(Table::new(Arc::new(schema), batches).named(name)))
    }
}
