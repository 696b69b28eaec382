"""Tells a board that is slow to start its agent from a link that has gone silent."""

import contextlib
import threading
import time
from typing import Self

from ranon.records.errors import RanonError
from ranon.transports.base import Process, Transport

# A login's start-up files and Python can take this long on a slow board's cold SD card.
_FIRST_WORD_S = 30.0
_IN_ALL_S = 120.0
_ASK_AFTER_S = 2.0
SILENCE_S = 5.0


class Vigil:
    """Closes the loader's process when the link is silent. The loader ticks from its first line until it is ready."""

    def __init__(self, transport: Transport, process: Process) -> None:
        self._transport, self._process = transport, process
        self._began = time.monotonic()
        self._heard: float | None = None
        self._asked: float | None = None
        self._answered, self._over = threading.Event(), threading.Event()

    def hear(self) -> None:
        self._heard = time.monotonic()

    def _ask(self) -> None:
        """Before Python runs, only the server can answer. It does so by starting a command, or by refusing."""
        with contextlib.ExitStack() as started:
            with contextlib.suppress(RanonError):
                started.callback(self._transport.start("cat").close)
            self._answered.set()
            self._over.wait()

    def _deadline(self) -> float:
        if self._heard:
            return min(self._heard + SILENCE_S, self._began + _IN_ALL_S)
        if self._asked and not self._answered.is_set():
            return self._asked + SILENCE_S
        return self._began + _FIRST_WORD_S

    def _watch(self) -> None:
        while not self._over.wait(0.25):
            if time.monotonic() > self._deadline():
                return self._process.close()
            if not (self._heard or self._asked) and time.monotonic() > self._began + _ASK_AFTER_S:
                self._asked = time.monotonic()
                threading.Thread(target=self._ask, daemon=True).start()
        return None

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._over.set()
