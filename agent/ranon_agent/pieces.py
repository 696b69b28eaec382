"""Blobs that lanes bring in pieces, in any order. Past a blob's end, a byte for each piece says whether it is here."""

import contextlib
import hashlib
import os

from ranon_agent.blobs import PIECE_BYTES, Blobs
from ranon_agent.home import Home


def store_piece(home: Home, sha256: str, size: int, start: int, offset: int, data: bytes) -> None:
    with os.fdopen(os.open(home.entry("partial", sha256), os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        before = b"\1" * (start // PIECE_BYTES)
        past_the_marks = size + size // PIECE_BYTES + 1
        for at, content in (
            (past_the_marks, b"\0"),
            (size, before),
            (offset, data),
            (size + offset // PIECE_BYTES, b"\1"),
        ):
            file.seek(at)
            file.write(content)


class Landing:
    """Hashes a blob while its pieces come, since on a small board that takes as long as sending them."""

    def __init__(self, home: Home, sha256: str, size: int) -> None:
        self._sha256, self._size, self._blobs = sha256, size, Blobs(home)
        self._path = home.entry("partial", sha256)
        self._digest, self._hashed = hashlib.sha256(), 0

    def catch_up(self) -> None:
        here = self._blobs.received(self._sha256, self._size)
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(self._hashed)
            for block in iter(lambda: file.read(max(0, min(PIECE_BYTES, here - self._hashed))), b""):
                self._digest.update(block)
                self._hashed += len(block)

    def finish(self) -> None:
        """Stores the blob if it is whole and right. Any other is left to the Upload call."""
        self.catch_up()
        if self._digest.hexdigest() == self._sha256:
            with contextlib.suppress(FileNotFoundError):  # Another host got there first.
                os.truncate(self._path, self._size)
                self._blobs.admit(self._path, self._sha256)
