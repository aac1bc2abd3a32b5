//! Rows as Python objects, without a detour through pyarrow.

mod build;
mod key;
mod numbers;
mod plan;
mod read;
mod temporal;

pub use build::{small_changes, small_rows};
pub use numbers::{RowNumbers, resolve};
pub use plan::Plan;
