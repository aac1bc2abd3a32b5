//! Outside files to and from Arrow streams.
