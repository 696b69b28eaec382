"""What every kind of sensor is made of."""

import glob
import os
import re
from typing import Callable, Iterator, NamedTuple, Optional, Tuple


class Source(NamedTuple):
    name: str
    device: str
    path: str
    read: Callable[[], float]  # Raises OSError or ValueError, with the reason, when it cannot.


class Root:
    """The board's file system, or a folder that stands for it."""

    def __init__(self, sysroot: str) -> None:
        self._prefix = sysroot.rstrip("/")

    def real(self, path: str) -> str:
        return self._prefix + path

    def find(self, pattern: str) -> Iterator[Tuple[str, Tuple[str, ...]]]:
        """Each path that matches, with what its stars stood for."""
        parts = re.split(r"(\*|\?|\[[^]]+\])", pattern)
        stars = re.compile("".join(map(_as_regex, parts)))
        for real in sorted(glob.glob(glob.escape(self._prefix) + pattern)):
            path = real[len(self._prefix) :]
            match = stars.fullmatch(path)
            yield path, match.groups() if match else ()


def _as_regex(part: str) -> str:
    if part == "*":
        return "([^/]*)"
    return "[^/]" if part == "?" or re.fullmatch(r"\[[^]]+\]", part) else re.escape(part)


class KeptFile:
    """Reads through a descriptor that stays open, which costs a quarter of opening the file each time."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor: Optional[int] = None

    def text(self) -> str:
        try:
            return self._read().decode(errors="replace")
        except OSError:
            self.close()
            raise

    def _read(self) -> bytes:
        if self._descriptor is not None and os.fstat(self._descriptor).st_nlink == 0:
            self.close()  # It was replaced or removed.
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        content = last = os.pread(self._descriptor, 65536, 0)
        while len(last) > 2048:  # /proc gives about a page at a time.
            last = os.pread(self._descriptor, 65536, len(content))
            content += last
        return content

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    __del__ = close
