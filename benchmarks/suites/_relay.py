"""A TCP relay on loopback that delays a link."""

import queue
import socket
import threading
import time
from contextlib import suppress

from ..harness import MIB

WINDOW_BYTES = 4 * MIB
"""What Linux lets one connection have in flight by default. A relay would hide that limit."""
PIECE_BYTES = 256 * 1024


class Relay:
    def __init__(self, port: int, *, round_trip: float) -> None:
        self._target = ("127.0.0.1", port)
        self._round_trip = round_trip
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self._open: list[socket.socket] = []
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for end in self._open:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(self._target)
                self._open += [client, server]
                for source, sink in (client, server), (server, client):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    line: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
                    threading.Thread(target=self._take, args=(source, line), daemon=True).start()
                    threading.Thread(target=self._give, args=(sink, line), daemon=True).start()

    def _take(self, source: socket.socket, line: "queue.SimpleQueue[tuple[float, bytes]]") -> None:
        # TCP's own handshake takes a round trip before the first byte.
        time.sleep(self._round_trip)
        unacknowledged: list[tuple[float, int]] = []
        with suppress(OSError):
            while piece := source.recv(PIECE_BYTES):
                now = time.monotonic()
                line.put((now + self._round_trip / 2, piece))
                unacknowledged.append((now + self._round_trip, len(piece)))
                while sum(size for _, size in unacknowledged) > WINDOW_BYTES:
                    time.sleep(max(0, unacknowledged.pop(0)[0] - time.monotonic()))
                while line.qsize() > WINDOW_BYTES // PIECE_BYTES and source.fileno() >= 0:
                    time.sleep(0.001)
        line.put((0, b""))

    @staticmethod
    def _give(sink: socket.socket, line: "queue.SimpleQueue[tuple[float, bytes]]") -> None:
        with suppress(OSError):
            while True:
                due, piece = line.get()
                if not piece:
                    sink.shutdown(socket.SHUT_WR)
                    return
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(piece)
