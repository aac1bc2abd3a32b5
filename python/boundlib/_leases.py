"""Keeping a snapshot pinned for a process that won't live long enough to do it itself.

Spark plans a read in a helper process, which it ends after an idle minute, and it never says when a
frame is finished with. So the helper asks the user's own script to hold the pin, for a set time.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import threading
from multiprocessing import AuthenticationError, connection
from typing import NamedTuple

from boundlib._errors import Error


class Keeper(NamedTuple):
    """A Unix socket in a private directory, and the secret without which nothing sent to it is read."""

    address: str
    secret: bytes


@functools.cache
def keeper() -> Keeper:
    """This process's keeper, started at the first call."""
    secret = os.urandom(32)
    listener = connection.Listener(family="AF_UNIX", authkey=secret)
    threading.Thread(target=_serve, args=(listener,), name="boundlib pins", daemon=True).start()
    return Keeper(str(listener.address), secret)


def lease(pickled_table: bytes, seconds: float, by: Keeper | None) -> None:
    """Have the keeper pin the table's snapshot. If it is out of reach, as on another host, pin it here."""
    if by is not None:
        with contextlib.suppress(OSError, EOFError), connection.Client(by.address, authkey=by.secret) as link:
            link.send((pickled_table, seconds))
            link.recv()
            return
    _hold(pickled_table, seconds)


def _serve(listener: connection.Listener) -> None:
    while True:
        with contextlib.suppress(OSError, EOFError, AuthenticationError, Error), listener.accept() as link:
            _hold(*link.recv())
            link.send(True)


def _hold(pickled_table: bytes, seconds: float) -> None:
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), pickle.loads(pickled_table).library.close)
    timer.daemon = True
    timer.start()
