"""What a sampled channel says of one window."""

import bisect
from dataclasses import dataclass
from itertools import pairwise

from ranon.records.result import Spread
from ranon.records.sensor import Series, Window


class UnknownError(Exception):
    """The channel cannot say. The argument is the reason."""


@dataclass(frozen=True)
class Growth:
    amount: float
    seconds: float

    @property
    def rate(self) -> float:
        return self.amount / self.seconds if self.seconds else 0.0


def growth(series: Series, window: Window) -> Growth:
    """How far a cumulative counter moved, from the last reading before the window to the first after it."""
    name = series.channel.path or series.channel.name
    first = bisect.bisect_right(series.times, window.start) - 1
    last = bisect.bisect_left(series.times, window.end)
    if first < 0 or last >= len(series.times):
        raise UnknownError(f"{name} was not read on both sides of the window")
    span = series.values[first : last + 1]
    values = [value for value in span if value is not None]
    if len(values) < len(span):
        raise UnknownError(f"{name} could not be read ({series.channel.error or 'no reason given'})")
    if any(later < earlier for earlier, later in pairwise(values)):
        raise UnknownError(f"{name} went backwards, so it wrapped or was reset")
    return Growth(values[-1] - values[0], series.times[last] - series.times[first])


def readings(series: Series, window: Window) -> list[float]:
    first, last = (
        bisect.bisect_left(series.times, window.start),
        bisect.bisect_right(series.times, window.end),
    )
    return [value for value in series.values[first:last] if value is not None]


def spread(series: Series, window: Window) -> Spread | None:
    values = readings(series, window)
    return Spread(min=min(values), mean=sum(values) / len(values), max=max(values)) if values else None
