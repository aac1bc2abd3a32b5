"""What a suite needs in order to measure, check and state targets."""

from .bench import Bench
from .files import GIB, KIB, MIB, evict, flush, remove, size_on_disk, warm
from .measure import Case, Metrics, WrongResultError, expect
from .results import Results
from .targets import Target

__all__ = [
    "GIB",
    "KIB",
    "MIB",
    "Bench",
    "Case",
    "Metrics",
    "Results",
    "Target",
    "WrongResultError",
    "evict",
    "expect",
    "flush",
    "remove",
    "size_on_disk",
    "warm",
]
