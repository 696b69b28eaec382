"""A process on this machine: the local board's shell, or the system's ssh."""

import os
import signal
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ranon.transports.base import Process
from ranon.transports.streams import CHUNK_BYTES, Tail, in_background

# A daemon that it started may hold stderr open for good.
_LAST_WORDS_S = 0.5


class ChildProcess(Process):
    """Its streams are sockets, because shutting one down wakes a blocked thread and closing a pipe does not."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        (self._stdin, stdin), (self._stdout, stdout) = socket.socketpair(), socket.socketpair()
        self._stdin.settimeout(None)
        self._stdout.settimeout(None)
        with stdin, stdout:
            stdin.settimeout(None)
            stdout.settimeout(None)
            # A session of its own keeps the terminal's Ctrl-C from it: jobs are cancelled through it afterwards.
            self._child = subprocess.Popen(
                argv, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE, env=env, start_new_session=True
            )
        self._tail = Tail()
        self._ended = threading.Event()
        self._closed = False
        self._drain = in_background(self._keep_stderr)
        in_background(self._reap)

    def _keep_stderr(self) -> None:
        assert self._child.stderr
        with self._child.stderr as stream:
            while data := os.read(stream.fileno(), CHUNK_BYTES):
                self._tail.add(data)

    def _reap(self) -> None:
        self._child.wait()
        self._drain.join(_LAST_WORDS_S)
        self._ended.set()

    def write(self, data: bytes) -> None:
        self._stdin.sendall(data)

    def close_stdin(self) -> None:
        with suppress(OSError):
            self._stdin.shutdown(socket.SHUT_WR)

    def read(self) -> bytes:
        try:
            data = self._stdout.recv(CHUNK_BYTES)
        except OSError:
            return b""
        if not data and not self._closed:
            self._ended.wait(_LAST_WORDS_S)
        return data

    def stderr(self) -> str:
        return str(self._tail)

    def wait(self, timeout_s: float) -> int | None:
        if not self._ended.wait(timeout_s):
            return None
        status = self._child.returncode
        if status >= 0:
            return status
        return None if self._closed else 128 - status

    def close(self) -> None:
        self._closed = True
        for stream in (self._stdin, self._stdout):
            with suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)
            stream.close()
        if self._child.returncode is None:
            with suppress(OSError):
                os.killpg(self._child.pid, signal.SIGTERM)
