"""The boards that a suite on this host gave up on, until one of them serves a cell again."""

import contextlib
from pathlib import Path

from ranon.files.atomic import write_atomically
from ranon.files.digests import digest_of
from ranon.files.home import data_folder


def _path(board: str) -> Path:
    return data_folder("quarantine") / digest_of(board)[:16]


def note_quarantine(board: str, reason: str) -> None:
    write_atomically(_path(board), reason)


def lift_quarantine(board: str) -> bool:
    """Says whether there was one."""
    with contextlib.suppress(FileNotFoundError):
        _path(board).unlink()
        return True
    return False


def why_quarantined(board: str) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        return _path(board).read_text(encoding="utf-8", errors="replace")
    return None
