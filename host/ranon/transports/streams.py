"""Parts that every transport's processes share."""

import threading
from collections.abc import Callable
from weakref import WeakSet

from ranon.transports.base import Process

CHUNK_BYTES = 256 * 1024
_TAIL_BYTES = 16 * 1024


def in_background(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name="ranon-transport", daemon=True)
    thread.start()
    return thread


class Tail:
    """The end of a stream. One thread adds; any may read."""

    def __init__(self) -> None:
        self._data = b""

    def add(self, data: bytes) -> None:
        self._data = (self._data + data)[-_TAIL_BYTES:]

    def __str__(self) -> str:
        return self._data.decode(errors="replace")


class OpenProcesses:
    """What a transport has started, so that closing it can close them."""

    def __init__(self) -> None:
        self._processes: WeakSet[Process] = WeakSet()
        self._lock = threading.Lock()

    def add(self, process: Process) -> Process:
        with self._lock:
            self._processes.add(process)
        return process

    def close(self) -> None:
        with self._lock:
            processes = list(self._processes)
            self._processes.clear()
        for process in processes:
            process.close()
