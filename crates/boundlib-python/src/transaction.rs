//! `with lib.transaction()`, and which code is inside the block.
//!
//! Tasks and generators share a thread, so the thread alone doesn't say. A block in a task or a generator
//! belongs to the code that has that frame on its stack, on whichever thread. Any other block belongs to
//! its thread and context. Tasks that a block starts read its changes, and make their own only through `tx`.
//!
//! Nothing here runs Python's bytecode, so Ctrl-C can't land between the begin and the block, or between the
//! block and its end.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::errors::{raise, to_py};
use crate::gil::{Held, released};
use crate::library::Library;

/// `inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR`.
const GENERATOR_FLAGS: u32 = 0x20 | 0x200;
/// `inspect.CO_COROUTINE`.
const COROUTINE_FLAG: u32 = 0x80;

/// The open blocks, oldest first. Locked only with the GIL, so a forked child finds it free.
static BLOCKS: Mutex<Vec<Arc<Block>>> = Mutex::new(Vec::new());
static OPEN_BLOCKS: AtomicUsize = AtomicUsize::new(0);
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

/// What can be suspended while the block is open.
enum Home {
    Thread,
    /// The task's outermost coroutine.
    Task(Py<PyAny>),
    Generator(Py<PyAny>),
}

pub struct Block {
    /// Rises from block to block.
    pub number: u64,
    pub thread: ThreadId,
    home: Home,
    /// The handle whose calls are the transaction's.
    pub library: Held<boundlib::Library>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn open_blocks(_gil: Python<'_>) -> Vec<Arc<Block>> {
    if OPEN_BLOCKS.load(Ordering::Relaxed) == 0 { Vec::new() } else { lock(&BLOCKS).clone() }
}

/// The number that the next block will have.
pub fn next_number() -> u64 {
    NEXT_NUMBER.load(Ordering::Relaxed)
}

/// The calling thread's frames, from the innermost out.
fn frames(py: Python<'_>) -> impl Iterator<Item = Bound<'_, PyAny>> {
    static GET_FRAME: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let mut next = GET_FRAME.import(py, "sys", "_getframe").and_then(|get| get.call0()).ok();
    std::iter::from_fn(move || {
        let frame = next.take()?;
        next = frame.getattr(intern!(py, "f_back")).ok().filter(|outer| !outer.is_none());
        Some(frame)
    })
}

/// The top-level package of the module that a frame runs in.
fn package_of(frame: &Bound<'_, PyAny>) -> String {
    let py = frame.py();
    let name = frame.getattr(intern!(py, "f_globals")).and_then(|all| all.get_item(intern!(py, "__name__")));
    let name: String = name.and_then(|name| name.extract()).unwrap_or_default();
    name.split('.').next().unwrap_or_default().to_owned()
}

impl Home {
    fn of_caller(py: Python<'_>) -> PyResult<Home> {
        let (mut frames, mut task) = (frames(py).peekable(), None);
        while let Some(frame) = frames.next() {
            let code = frame.getattr(intern!(py, "f_code"))?;
            let flags: u32 = code.getattr(intern!(py, "co_flags"))?.extract()?;
            if flags & GENERATOR_FLAGS != 0 {
                // A context manager made of a generator opens the block for its user, as an expression does.
                let is_helper = frames.peek().is_some_and(|outer| package_of(outer) == "contextlib")
                    || code.getattr(intern!(py, "co_name"))?.eq("<genexpr>")?;
                if !is_helper {
                    return Ok(Home::Generator(frame.unbind()));
                }
            } else if flags & COROUTINE_FLAG != 0 {
                task = Some(frame);
            } else if task.is_some() {
                break;
            }
        }
        Ok(task.map_or(Home::Thread, |frame| Home::Task(frame.unbind())))
    }
}

/// Holds the numbers of the blocks that a context was in, which the tasks that it starts inherit.
fn context_variable(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static VARIABLE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let make =
        || Ok::<_, PyErr>(py.import("contextvars")?.call_method1("ContextVar", ("boundlib",))?.unbind());
    VARIABLE.get_or_try_init(py, make).map(|variable| variable.bind(py))
}

fn numbers_in_context(py: Python<'_>) -> PyResult<Vec<u64>> {
    let numbers: Option<Vec<u64>> =
        context_variable(py)?.call_method1(intern!(py, "get"), (py.None(),))?.extract()?;
    Ok(numbers.unwrap_or_default())
}

/// How the caller stands to a block that it can see.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Inside,
    /// In a task or thread that was started inside.
    Onlooker,
}

/// The blocks that the caller can see, from the outermost in.
pub fn blocks_of_caller(py: Python<'_>) -> PyResult<Vec<(Arc<Block>, Standing)>> {
    let blocks = open_blocks(py);
    if blocks.is_empty() {
        return Ok(Vec::new());
    }
    let (in_context, thread) = (numbers_in_context(py)?, thread::current().id());
    let standing = |block: &Block| {
        let is_in_context = in_context.contains(&block.number);
        let is_inside = match &block.home {
            Home::Thread => is_in_context && block.thread == thread,
            Home::Task(home) | Home::Generator(home) => frames(py).any(|frame| frame.is(home)),
        };
        if is_inside { Some(Standing::Inside) } else { is_in_context.then_some(Standing::Onlooker) }
    };
    Ok(blocks.into_iter().filter_map(|block| standing(&block).map(|standing| (block, standing))).collect())
}

/// The handles under which the caller's calls are to run.
pub fn handles_of_caller(py: Python<'_>) -> PyResult<Vec<boundlib::Library>> {
    let handle = |(block, standing): (Arc<Block>, Standing)| match standing {
        Standing::Inside => block.library.clone(),
        Standing::Onlooker => block.library.onlooker(),
    };
    Ok(blocks_of_caller(py)?.into_iter().map(handle).collect())
}

/// A block that is on the list for as long as this lives.
struct Listed {
    number: u64,
}

impl Listed {
    fn new(py: Python<'_>, home: Home, library: boundlib::Library) -> PyResult<Listed> {
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        let block = Block { number, thread: thread::current().id(), home, library: Held::new(library) };
        // A generator shares its context with whoever drives it, who is not inside.
        if !matches!(block.home, Home::Generator(_)) {
            let (open, mut numbers) = (open_blocks(py), numbers_in_context(py)?);
            numbers.retain(|number| open.iter().any(|block| block.number == *number));
            numbers.push(number);
            context_variable(py)?.call_method1(intern!(py, "set"), (numbers,))?;
        }
        lock(&BLOCKS).push(Arc::new(block));
        OPEN_BLOCKS.fetch_add(1, Ordering::Relaxed);
        Ok(Listed { number })
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        // Dropping a block lets go of the GIL, so the list must be unlocked by then.
        let removed: Vec<_> = lock(&BLOCKS).extract_if(.., |block| block.number == self.number).collect();
        OPEN_BLOCKS.fetch_sub(removed.len(), Ordering::Relaxed);
    }
}

/// Commits when its block ends, and rolls back if the block raises. Nested ones are savepoints.
#[pyclass(frozen, module = "boundlib._native")]
pub struct Transaction {
    library: Py<Library>,
    /// The member that it claims, if it is a bulk write.
    member: Option<String>,
    /// One for each time that it has been entered and not left.
    entered: Mutex<Vec<(Listed, Held<boundlib::Transaction>)>>,
}

impl Transaction {
    pub fn new(library: Py<Library>, member: Option<String>) -> Transaction {
        Transaction { library, member, entered: Mutex::default() }
    }
}

#[pymethods]
impl Transaction {
    fn __enter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (library, home) = (self.library.bind(py), Home::of_caller(py)?);
        let transaction = Held::new(released(py, || match &self.member {
            Some(member) => self.library.get().inner.begin_bulk(&[member]),
            None => self.library.get().inner.begin(),
        })?);
        // Ctrl-C during the wait must land here. A context manager made of a generator would else be interrupted
        // just after its `yield`, and stay suspended with the block open around whatever the caller does next.
        py.check_signals()?;
        let handle = boundlib::Library::clone(&transaction);
        let class = library.get_type();
        let bound = class.call_method1(intern!(py, "__new__"), (&class, Library::from(handle.clone())))?;
        bound.setattr(intern!(py, "__dict__"), library.getattr(intern!(py, "__dict__"))?)?;
        let listed = Listed::new(py, home, handle)?;
        lock(&self.entered).push((listed, transaction));
        Ok(bound)
    }

    fn __exit__(&self, kind: &Bound<'_, PyAny>, _error: Py<PyAny>, _traceback: Py<PyAny>) -> PyResult<()> {
        let py = kind.py();
        // Several threads may have entered one object, and a generator may be leaving on another thread.
        let own = if lock(&self.entered).len() > 1 { blocks_of_caller(py)? } else { Vec::new() };
        let mut entered = lock(&self.entered);
        let is_own = |(listed, _): &(Listed, _)| own.iter().any(|(block, _)| block.number == listed.number);
        let position = entered.iter().rposition(is_own).or(entered.len().checked_sub(1));
        let left = position.map(|position| entered.remove(position));
        drop(entered);
        let Some((listed, transaction)) = left else {
            return Err(raise(
                py,
                "InvalidError",
                "this transaction is not open; use it in a with statement",
            ));
        };
        drop(listed);
        if !kind.is_none() {
            return Ok(());
        }
        let transaction = transaction.into_inner();
        crate::gil::interruptible(py, || transaction.commit()).map_err(|error| to_py(py, error))
    }
}
