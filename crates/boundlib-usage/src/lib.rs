//! CPU and I/O meters, usage records and reports for Boundlib.
