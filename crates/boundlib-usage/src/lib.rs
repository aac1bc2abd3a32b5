//! CPU and I/O meters, usage records and reports for Boundlib.
//!
//! A piece of work starts a [`Record`] and a meter, fills the record in when it ends, and appends it to a
//! [`UsageLog`]:
//!
//! ```
//! use boundlib_usage::{Kind, Record, ThreadMeter, UsageLog};
//!
//! let mut record = Record::start(Kind::Transfer, "inbox/sales.blib");
//! let meter = ThreadMeter::new();
//! {
//!     let _charged = meter.attach(); // in each thread that works for this transfer
//!     record.bytes_in = 4096;
//! }
//! record.finish(meter.cpu(), None);
//! if let Some(log) = UsageLog::from_env() {
//!     log.append(&record);
//! }
//! ```

#![warn(missing_docs)]

#[cfg(feature = "report")]
pub mod calibration;
mod log;
mod meter;
mod prometheus;
mod record;
#[cfg(feature = "report")]
pub mod report;
#[doc(hidden)]
pub mod terminal;

pub use log::{LOG_VARIABLE, UsageLog};
pub use meter::{Attached, ProcessMeter, ThreadMeter};
pub use prometheus::{Counters, Running};
pub use record::{Cpu, CpuScope, Io, Kind, Outcome, RECORD_VERSION, Record, Role, Transfer, Work};
