"""What a runtime gives `ranon explain`: readers for the files that its vendor's tools write."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from ranon.files.document import Document
from ranon.records.reading import Reading
from ranon.records.result import Activity


@dataclass
class Account:
    """What a file says. The verdict is null where the reading has a failure or no placement, or `device` is None."""

    reading: Reading
    device: str | None = None  # The device that was asked for, as --device names it.
    completed: bool = False  # The file shows that the run or the build came to its end.
    activity: dict[str, Activity] = field(default_factory=dict)
    kind: str | None = None  # In place of the reader's. A combined account must name one.
    runs: int = 1  # How many runs the file holds, where the reader finds the last without `run_start`.
    build_only: bool = False  # It tells where a compiler put the layers, and shows no inference.
    parsed: Any = None  # The reader's own, for `combine`. Never printed.


@dataclass(frozen=True)
class Reader:
    """An entry point of the group `ranon.readers` is a tuple of these. Only `explain` loads them.

    `recognises` sees every file that is explained, of up to a gigabyte: it goes by content, and is cheap.
    Nothing here may need a vendor's SDK or import anything POSIX-only.
    """

    kind: str  # Printed as `kind`, so it never changes: lower-case words joined by hyphens.
    description: str  # For the list of what ranon reads, such as "trtexec logs".
    recognises: Callable[[Document], bool]
    read: Callable[[Document], Account]  # May raise UsageError.
    # Of the readers that recognise a file the highest wins. Go under 0 for what other tools' logs may quote.
    priority: int = 0
    # Matches once in a run, where it begins. `read` is given the text from the last match on.
    run_start: re.Pattern[str] | None = None
    # Matches how the tool's lines begin. With it, lines that were wrapped at words are joined again.
    line_start: re.Pattern[str] | None = None
    # Files whose readers share this function are judged as one. It returns None to leave them apart.
    combine: Callable[[Sequence[Account]], Account | None] | None = None
    # Matches a run's last line. It parts a run that has lost its start from the one before.
    run_end: re.Pattern[str] | None = None


def holds_any(*signs: str) -> Callable[[Document], bool]:
    """A `recognises` for a file that plain words give away."""
    return lambda document: any(sign in document.text for sign in signs)


@cache
def all_readers() -> tuple[Reader, ...]:
    points = sorted(entry_points(group="ranon.readers"), key=lambda point: point.name)
    return tuple(reader for point in points for reader in point.load())
