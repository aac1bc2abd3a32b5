"""Each module here is a suite, found by its file name."""
