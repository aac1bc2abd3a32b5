mod recording;
#[cfg(feature = "report")]
mod reports;
