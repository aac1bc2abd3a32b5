//! What a device has done.

/// A device's counters at one moment.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct IoStats {}
