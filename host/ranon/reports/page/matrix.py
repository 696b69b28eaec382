"""Models against the places where they ran."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ranon.reports.contents import Entry

Heading = tuple[str, str]
_MOST_COLUMNS = 6


@dataclass(frozen=True)
class Matrix:
    rows: list[Heading]
    columns: list[Heading]
    cells: dict[tuple[Heading, Heading], list[Entry]]


def _asked(entry: Entry) -> Heading:
    if not (cell := entry.cell):
        return entry.board, entry.settings
    return cell.target, " ".join(filter(None, [cell.device, cell.precision]))


def _places(entries: Sequence[Entry]) -> list[Heading]:
    """What the suite asked for, with its defaults filled in where all of the runs agree on them."""
    used = defaultdict(set)
    for entry in entries:
        if entry.result and entry.result.status == "ok":
            used[_asked(entry)].add(entry.settings)
    return [
        (asked[0], min(used[asked])) if len(used[asked]) == 1 else asked for asked in map(_asked, entries)
    ]


def matrix(entries: Sequence[Entry]) -> Matrix:
    """Models go down the side, unless the boards would then run off the page."""
    rows, columns = [(entry.model, "") for entry in entries], _places(entries)
    if len(set(columns)) > max(_MOST_COLUMNS, len(set(rows))):
        rows, columns = columns, rows
    cells = defaultdict(list)
    for row, column, entry in zip(rows, columns, entries, strict=True):
        cells[row, column].append(entry)
    return Matrix(list(dict.fromkeys(rows)), list(dict.fromkeys(columns)), cells)
