"""A chart's geometry, in the units of its SVG. The template only writes it out."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

WIDTH, HEIGHT = 360, 150
LEFT, RIGHT, TOP, BOTTOM = 44, 350, 8, 128
# A point with no value breaks its line.
Point = tuple[float, float | None]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float
    end: float
    ticks: Sequence[tuple[float, str]] = ()  # Each with its value.

    def at(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)


def _axis(low: float, high: float, start: float, end: float, *, snap: bool, unit: str = "") -> Axis:
    if high - low <= abs(high) * 1e-6:
        room = abs(high) * 0.05 or 1.0
        low, high = low - room if low else 0.0, high + room
    power = 10.0 ** math.floor(math.log10((high - low) / 4.5))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 4.5)
    if snap:
        low, high = math.floor(low / step + 1e-9) * step, math.ceil(high / step - 1e-9) * step
    decimals = max(0, -math.floor(math.log10(step) + 1e-9))
    values = (n * step for n in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1))
    return Axis(low, high, start, end, [(value, _tick(value, decimals) + unit) for value in values])


def _tick(value: float, decimals: int) -> str:
    return f"{value:.3g}".replace("e+0", "e") if abs(value) >= 1e6 else f"{value:,.{decimals}f}"


def across(low: float, high: float, unit: str = "") -> Axis:
    return _axis(low, high, LEFT, RIGHT, snap=False, unit=unit)


def upwards(values: Iterable[float | None]) -> Axis:
    known = [value for value in values if value is not None] or [0.0]
    return _axis(min(known), max(known), BOTTOM, TOP, snap=True)


def path(points: Iterable[Point], x: Axis, y: Axis) -> str:
    """Of the points in one column only the extremes are drawn, so a spike survives any length."""
    strokes = []
    for is_known, run in groupby(points, lambda point: point[1] is not None):
        if is_known:
            placed = ((x.at(at), y.at(value or 0)) for at, value in run)
            kept = [
                point for _, column in groupby(placed, lambda p: p[0] // 2) for point in _extremes(column)
            ]
            # The closing step of no length makes a lone point show.
            strokes.append("M" + " ".join(f"{px:g},{py:g}" for px, py in kept) + "h0")
    return "".join(strokes)


def _extremes(column: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    points = list(column)
    heights = [height for _, height in points]
    return [points[i] for i in sorted({heights.index(min(heights)), heights.index(max(heights))})]


@dataclass(frozen=True)
class Line:
    path: str
    name: str | None = None  # For the legend.


@dataclass(frozen=True)
class Shape:
    """A bar or a dot."""

    x: float
    y: float
    tip: str
    width: float = 0.0
    kind: str = ""  # A class of the style sheet.


@dataclass
class Chart:
    title: str
    unit: str
    x: Axis
    y: Axis
    lines: list[Line] = field(default_factory=list)
    bars: list[Shape] = field(default_factory=list)
    dots: list[Shape] = field(default_factory=list)
    rules: list[tuple[float, str]] = field(default_factory=list)  # Upright, each with its name.
    band: tuple[float, float] | None = None  # The timed window.
    note: str | None = None
