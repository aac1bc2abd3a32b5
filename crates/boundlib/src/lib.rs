//! Many Arrow tables in one crash-safe file, at device speed.
