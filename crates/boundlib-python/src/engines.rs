//! Whose query an engine's thread is running.
//!
//! DuckDB asks for a table's schema on the thread that runs a query, and for its rows on one of its own. That
//! thread is in no transaction's block, so it is given what the asker would see, or an error if that isn't sure.

use std::sync::Mutex;
use std::thread::{self, ThreadId};

use pyo3::prelude::*;

use crate::errors::raise;
use crate::gil::released;
use crate::transaction::{blocks_of_caller, lock, next_number, open_blocks};

/// Past this many threads the askers are not told apart.
const ASKERS_MAX: usize = 64;

#[derive(Clone, Copy)]
struct Ask {
    thread: ThreadId,
    /// The number of the first block to begin after it.
    before: u64,
    /// The innermost block that the asker could see.
    block: Option<u64>,
}

/// The last time that each thread handed one table to an engine.
#[derive(Default)]
pub struct Askers(Mutex<Vec<Ask>>);

fn was_started_by_python(py: Python<'_>) -> PyResult<bool> {
    // `threading` makes up an object of this class for any other thread.
    Ok(py.import("threading")?.call_method0("current_thread")?.get_type().name()? != "_DummyThread")
}

impl Askers {
    /// The table as the engine that is calling should see it.
    pub fn snapshot(&self, py: Python<'_>, table: &boundlib::Table) -> PyResult<boundlib::TableSnapshot> {
        let library = table.library();
        let mut own = blocks_of_caller(py)?.into_iter().map(|(block, _)| block);
        let block = own.rfind(|block| block.library.is_same_handle(library)).map(|block| block.number);
        if block.is_some() || was_started_by_python(py)? {
            self.note(Ask { thread: thread::current().id(), before: next_number(), block });
            return released(py, || table.snapshot());
        }
        let (mut blocks, asks) = (open_blocks(py), lock(&self.0).clone());
        py.detach(|| blocks.retain(|block| library.gives_way_to(&block.library)));
        let is_changed =
            py.detach(|| blocks.iter().any(|block| block.library.has_uncommitted_changes(table.name())));
        let is_involved = |ask: &Ask| {
            blocks.iter().any(|block| block.thread == ask.thread || ask.block == Some(block.number))
        };
        let is_for_others = (1..ASKERS_MAX).contains(&asks.len()) && !asks.iter().any(is_involved);
        match (&asks[..], blocks.first()) {
            _ if !is_changed || is_for_others => released(py, || table.snapshot()),
            ([ask], Some(outermost)) if ask.before > outermost.number => {
                match blocks.iter().rfind(|block| Some(block.number) <= ask.block) {
                    Some(block) => released(py, || block.library.run(|| table.snapshot())),
                    None => released(py, || table.snapshot()),
                }
            }
            _ => {
                let message = format!(
                    "table {0:?} has changes in an open transaction, and an engine's thread is reading it for a query \
                     that may or may not be the transaction's. Give the engine tx[{0:?}], from the innermost \
                     `with lib.transaction() as tx`; outside the transaction, give each thread's engine its own lib[{0:?}].",
                    table.name()
                );
                Err(raise(py, "InvalidError", message))
            }
        }
    }

    fn note(&self, ask: Ask) {
        let mut asks = lock(&self.0);
        asks.retain(|earlier| earlier.thread != ask.thread);
        if asks.len() < ASKERS_MAX {
            asks.push(ask);
        }
    }
}
