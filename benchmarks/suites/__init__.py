"""One module for each suite. See ../README.md."""

from importlib import import_module

from ..harness import Target

SUITES = (
    *("packed", "keys", "filters"),
    *("work", "fastpath", "commits", "threads", "tables", "mover"),
    *("frames", "epoch", "legacy", "writers", "versions", "streaming"),
    *("text", "usage", "volumes"),
)
"""The most important first, so that a run that is cut short has those."""


def targets(suite: str) -> list[Target]:
    return getattr(import_module(f"{__name__}.{suite}"), "TARGETS", [])
