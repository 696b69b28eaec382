"""Choosing boards by their labels."""

import re
from collections.abc import Iterable

from ranon.board.inventory import LABEL, load_inventory
from ranon.records.base import nearest
from ranon.records.board import BoardSpec
from ranon.records.errors import UsageError
from ranon.records.printable import folded

_SELECTOR = re.compile(rf"\s*({LABEL.pattern})\s*+(?:(!=|==?)\s*+((?:.*\S)?))?\s*")


def select_boards(selectors: str | Iterable[str]) -> dict[str, BoardSpec]:
    return matching_labels(load_inventory(), selectors)


def matching_labels(boards: dict[str, BoardSpec], selectors: str | Iterable[str]) -> dict[str, BoardSpec]:
    """The boards that meet every one of `rack=b`, `rack!=b` or `rack`, which commas may join.

    No match gives an empty answer. A label that no board has is taken for a slip, and raises UsageError.
    """
    labels = {
        name: {(folded(key), folded(value)) for key, value in spec.labels.items()}
        for name, spec in boards.items()
    }
    known = sorted({key for held in labels.values() for key, _ in held})
    for term in [selectors] if isinstance(selectors, str) else selectors:
        for part in term.split(","):
            if not (match := _SELECTOR.fullmatch(folded(part))):
                raise UsageError(f"{term!r} is not a selector.", "Write rack=b, rack!=b or rack.")
            key, sign, value = match.groups()
            if key not in known:
                fix = nearest(key, known) if known else "Give one with `ranon board add --label KEY=VALUE`."
                raise UsageError(f"No board has the label {key}.", fix)
            boards = {name: spec for name, spec in boards.items() if _meets(labels[name], key, sign, value)}
    return boards


def _meets(held: set[tuple[str, str]], key: str, sign: str | None, wanted: str | None) -> bool:
    if sign is None:
        return any(key == one for one, _ in held)
    return ((key, wanted) in held) != (sign == "!=")
