//! The extension module of the boundlib Python package.
