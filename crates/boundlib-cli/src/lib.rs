//! The boundlib command.
