"""Tells the usage log of a job that dies of an exception."""

import atexit
import sys

from boundlib import _native


@atexit.register
def _record_uncaught_exception() -> None:
    # Python keeps the exception that it last printed. At a prompt, that one ended nothing.
    error = getattr(sys, "last_value", None)
    if error is not None and not hasattr(sys, "ps1"):
        # Others read the usage log, and the message may quote the data.
        _native.record_job_failure(f"the job raised {type(error).__name__}")
