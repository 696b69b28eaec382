"""Keeps a cache folder within a size."""

import contextlib
from pathlib import Path


def evict(folder: Path, pattern: str, limit_bytes: int) -> None:
    """Removes the least recently used entries. Another run may be doing the same."""
    with contextlib.suppress(FileNotFoundError):
        total = 0
        for entry in sorted(folder.glob(pattern), key=lambda entry: entry.stat().st_mtime, reverse=True):
            size = entry.stat().st_size
            if total + size > limit_bytes:
                entry.unlink()
            else:
                total += size
