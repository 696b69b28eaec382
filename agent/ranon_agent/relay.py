"""Joins a login's stdin and stdout to the agent's socket, starting the agent if it is not running."""

import contextlib
import fcntl
import os
import select
import socket
import sys
import threading

from ranon_agent.home import BUNDLE, Home

# Each version has a socket of its own, so an upgrade leaves an older agent and its hosts alone.
SOCKET = os.path.basename(BUNDLE) + ".sock"
LOG = "agent.log"
_CHUNK_BYTES = 256 * 1024
_STARTING_S = 60.0
_NEEDED_LATER = (
    "vendor/hpack/huffman_table.py",
    "vendor/google/protobuf/descriptor*.py",
    "vendor/google/protobuf/*_format.py",
    "vendor/google/protobuf/internal/[cdeptw]*.py",
    "ranon_agent/sensors/*.py",
    "ranon_agent/*.py",
)


def _start_agent(home: str) -> None:
    import subprocess

    from ranon_agent.launching import LAUNCHER

    with contextlib.suppress(FileNotFoundError):
        os.unlink(SOCKET)
    with socket.socket(socket.AF_UNIX) as listener, open(LOG, "wb") as log:
        listener.bind(SOCKET)
        listener.listen(64)
        subprocess.Popen(
            [sys.executable, "-E", "-s", LAUNCHER, "ranon_agent.daemon", home, str(listener.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )


def _help_to_compile(connection: socket.socket) -> None:
    """A new agent spends most of its start compiling. Until it greets, a second core does what comes later."""
    import compileall
    import glob

    for pattern in _NEEDED_LATER:
        for path in sorted(glob.glob(os.path.join(glob.escape(BUNDLE), pattern))):
            if select.select([connection], [], [], 0)[0]:
                return
            compileall.compile_file(path, quiet=2)


def connect(home: str) -> socket.socket:
    Home(home).prepare()
    os.chdir(Home(home).folder("run"))  # A socket's path has room for only about 100 bytes.
    with open("start.lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(SOCKET):
            _start_agent(home)
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(SOCKET)
    if (os.cpu_count() or 1) > 1 and not os.path.isdir(os.path.join(BUNDLE, "vendor", "h2", "__pycache__")):
        _help_to_compile(connection)
    # Until the agent greets, it may be compiling its bytecode. If it ends instead, `pump` tells why.
    select.select([connection], [], [], _STARTING_S)
    return connection


def pump(connection: socket.socket) -> None:
    def inward() -> None:
        with contextlib.suppress(OSError):
            # Through the buffer, which may hold more than the loader asked of it.
            for data in iter(lambda: sys.stdin.buffer.read1(_CHUNK_BYTES), b""):  # type: ignore[union-attr]
                connection.sendall(data)
        os._exit(0)

    # The agent greets at once. Sent before the host has spoken, that could be read and lost with the loader's
    # last line, and gRPC would wait for it for ever.
    sys.stdin.buffer.peek(1)  # type: ignore[union-attr]
    threading.Thread(target=inward, daemon=True).start()
    with contextlib.suppress(OSError):
        for data in iter(lambda: connection.recv(_CHUNK_BYTES), b""):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    with contextlib.suppress(OSError), open(LOG, "rb") as log:
        os.write(2, log.read()[-2000:])
    os._exit(1)
