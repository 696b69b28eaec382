"""A link between host and board that a test can cut, silence, restore and slow down."""

import socket
import threading
import time
from contextlib import suppress


def hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def _no_delay(connection):
    if connection.family != socket.AF_UNIX:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Link:
    """Joins each connection to a socket from `dial`. It listens on loopback unless given a `listener`."""

    def __init__(self, dial, listener=None, rewrite=lambda data: data):
        self._dial, self._rewrite = dial, rewrite
        self._listener = listener or socket.create_server(("127.0.0.1", 0))
        self.port = None if self._listener.family == socket.AF_UNIX else self._listener.getsockname()[1]
        self.connections = 0
        self.bytes_to_board = 0
        self._sockets = set()
        self._lock = threading.Lock()
        self._flowing = threading.Event()
        self._flowing.set()
        self._is_cut = False
        self._action_at, self._action = 0, None
        self._bytes_per_s = None
        self._free_at = {True: 0.0, False: 0.0}
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def cut(self):
        """Ends every connection, and each new one at once, until `restore`."""
        with self._lock:
            self._is_cut = True
            hang_up(*self._sockets)
        self._flowing.set()

    def cut_after(self, count):
        """Cuts once `count` more bytes have gone to the board."""
        self.after(count, self.cut)

    def after(self, count, action):
        """Calls `action` once `count` more bytes have gone to the board. None withdraws it."""
        with self._lock:
            self._action_at, self._action = self.bytes_to_board + count, action

    def silence(self):
        """Connections stay open, and new ones are taken, but nothing passes until `restore`."""
        self._flowing.clear()

    def restore(self):
        self._is_cut = False
        self._flowing.set()

    def limit(self, bits_per_s):
        """The rate in each direction, shared by all connections. None lifts it."""
        self._bytes_per_s = bits_per_s and bits_per_s / 8

    def close(self):
        self.cut()
        hang_up(self._listener)
        self._listener.close()
        self._acceptor.join(1)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        self._flowing.wait()
        with near, suppress(OSError):
            if self._is_cut:
                return
            with self._dial() as far:
                with self._lock:
                    if self._is_cut:
                        return
                    self._sockets |= {near, far}
                _no_delay(near)
                _no_delay(far)
                back = threading.Thread(target=self._carry, args=(far, near, False), daemon=True)
                back.start()
                self._carry(near, far, True)
                back.join()
                with self._lock:
                    self._sockets -= {near, far}

    def _carry(self, source, sink, to_board):
        try:
            while data := source.recv(4096 if self._bytes_per_s else 256 * 1024):
                self._flowing.wait()
                self._pace(len(data), to_board)
                sink.sendall(self._rewrite(data))
                if to_board:
                    self._count(len(data))
            self._flowing.wait()
            sink.shutdown(socket.SHUT_WR)
        except OSError:
            self._flowing.wait()
            with suppress(OSError):
                sink.shutdown(socket.SHUT_WR)

    def _pace(self, count, to_board):
        if rate := self._bytes_per_s:
            with self._lock:
                now = time.monotonic()
                due = self._free_at[to_board] = max(self._free_at[to_board], now - 0.05) + count / rate
            time.sleep(max(0, due - now))

    def _count(self, count):
        with self._lock:
            self.bytes_to_board += count
            action = self._action if self.bytes_to_board >= self._action_at else None
            if action:
                self._action = None
        if action:
            action()
