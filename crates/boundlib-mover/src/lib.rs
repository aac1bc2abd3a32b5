//! Host-to-host transfer of Boundlib libraries and plain files.
