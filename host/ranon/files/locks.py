"""One process or thread at a time."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def exclusively(lock_file: Path) -> Iterator[None]:
    """Waits its turn. The kernel frees the lock when its holder dies, so none is ever stale."""
    import fcntl

    with lock_file.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
