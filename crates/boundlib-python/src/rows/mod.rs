//! Rows as Python objects, without a detour through pyarrow.

mod build;
mod key;
mod numbers;
mod plan;
mod read;
mod temporal;

pub use build::{small_batch, small_changes};
pub use numbers::{RowNumbers, resolve};
pub use plan::Plan;
