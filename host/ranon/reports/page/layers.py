"""A model's layers in the runtime's order, coloured by device."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from ranon.records.placement import Layer
from ranon.records.result import Result
from ranon.reports.parts import layer_cost

MOST_ROWS = 200
# Beyond this, neighbours on one device are drawn as one piece.
_MOST_PIECES = 120
_OTHER_COLOURS = 3


@dataclass(frozen=True)
class Piece:
    share: float  # Percent.
    colour: str  # A class of the style sheet.
    tip: str


@dataclass(frozen=True)
class Row:
    layer: Layer
    place: str
    colour: str
    cost: str | None


@dataclass(frozen=True)
class LayerMap:
    strips: dict[str, list[Piece]]
    legend: list[tuple[str, str, int]]  # Place, colour, count.
    rows: list[Row]
    total: int


def _place(layer: Layer, asked: str | None) -> str:
    return {
        "on_device": layer.device or asked or "the device",
        "off_device": layer.device or "elsewhere",
        "conversion": "conversion",
        "unplaced": "not known",
    }[layer.role]


def _rows(layers: Sequence[Layer], asked: str | None) -> list[Row]:
    # The CPU has the same colour in every run that falls back to it.
    others = sorted({"cpu"} | {_place(layer, asked) for layer in layers if layer.role == "off_device"})
    others.sort(key=lambda place: place != "cpu")
    rows = []
    for layer in layers:
        place = _place(layer, asked)
        colour = f"off{others.index(place) % _OTHER_COLOURS}" if layer.role == "off_device" else layer.role
        rows.append(Row(layer, place, colour, layer_cost(layer)))
    return rows


def _strip(rows: Sequence[Row], weight: Callable[[Row], float]) -> list[Piece]:
    total, pieces = sum(map(weight, rows)), []
    if len(rows) > _MOST_PIECES:
        groups = [list(group) for _, group in groupby(rows, lambda row: (row.place, row.colour))]
    else:
        groups = [[row] for row in rows]
    for first, *rest in groups:
        names = f"{first.layer.name} and {len(rest):,} more" if rest else first.layer.name
        tip = ", ".join(filter(None, [names, first.place, None if rest else first.cost]))
        if share := 100 * sum(map(weight, [first, *rest])) / total:
            pieces.append(Piece(round(share, 4), first.colour, tip))
    return pieces


def layer_map(result: Result) -> LayerMap | None:
    if not result.layers:
        return None
    rows = _rows(result.layers, result.device)
    strips = {"By count": _strip(rows, lambda _: 1)}
    # A strip that left out the layers with no time would show their device doing nothing.
    if all(row.layer.time_ms is not None for row in rows if row.layer.role != "conversion") and any(
        row.layer.time_ms for row in rows
    ):
        strips["By time"] = _strip(rows, lambda row: row.layer.time_ms or 0)
    counts = Counter((row.place, row.colour) for row in rows)
    telling = sorted(
        range(len(rows)), key=lambda i: (rows[i].layer.role != "off_device", -(rows[i].layer.time_ms or 0))
    )
    return LayerMap(
        strips,
        [(*key, count) for key, count in counts.items()],
        [rows[index] for index in sorted(telling[:MOST_ROWS])],
        len(rows),
    )
