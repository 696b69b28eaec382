"""Charts of a run's times, and of the runs before it."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from ranon.judge.statistics import usable
from ranon.records.result import Latency
from ranon.records.trend import TrendPoint
from ranon.records.units import counted, format_ms
from ranon.reports.page.drawing import LEFT, RIGHT, Axis, Chart, Line, Shape, across, path, upwards

_MOST_POINTS = 150


def distribution(latency: Latency) -> Chart | None:
    histogram = latency.histogram
    if not histogram or not histogram.counts:
        return None
    x, y = across(histogram.low, histogram.high, " ms"), upwards([0, 4, *histogram.counts])
    chart = Chart("Latency distribution", "inferences", x, y)
    step = (histogram.high - histogram.low) / len(histogram.counts)
    for index, count in enumerate(histogram.counts):
        low, high = histogram.low + index * step, histogram.low + (index + 1) * step
        if count:
            tip = f"{count:,} from {format_ms(low)} to {format_ms(high)}"
            width = round(max(x.at(high) - x.at(low) - 1, 4), 1)
            chart.bars.append(Shape(x.at(low), y.at(count), tip, width))
    for name in ("median", "p99"):
        value = getattr(latency, name)
        crowded = value and chart.rules and x.at(value) - chart.rules[0][0] < 45
        if value and x.low <= value <= x.high and not crowded:
            chart.rules.append((x.at(value), name))
    if histogram.above and latency.max:
        chart.note = f"{histogram.above:,} slower, up to {format_ms(latency.max)}, are not drawn."
    return chart


def in_order(samples_ms: Sequence[float]) -> Chart | None:
    """Drift and slow spells, which a histogram hides."""
    samples = usable(samples_ms)
    if len(samples) < 2:
        return None
    groups = np.array_split(samples, min(len(samples), _MOST_POINTS))
    ends = np.cumsum([len(group) for group in groups])
    medians = [float(np.median(group)) for group in groups]
    x, y = across(0, max(len(samples), 4)), upwards([0, *medians])
    chart = Chart(
        "Latency by inference", "ms", x, y, [Line(path(zip(ends.tolist(), medians, strict=True), x, y))]
    )
    if len(groups) < len(samples):
        chart.note = f"Each point is the median of up to {len(groups[0]):,} inferences."
    return chart


def _when(point: TrendPoint, form: str) -> str:
    return datetime.fromtimestamp(point.created, UTC).strftime(form)


def trend(points: Sequence[TrendPoint]) -> Chart | None:
    if len(points) < 2:
        return None
    last = len(points) - 1
    span_s = points[-1].created - points[0].created
    form = "%H:%M:%S" if span_s < 600 else "%H:%M" if span_s < 86_400 else "%b %d"
    ticks = [(index, _when(points[index], form)) for index in sorted({0, last // 2, last})]
    x = Axis(0, last, LEFT + 14, RIGHT - 14, ticks)
    y = upwards([0, *(point.latency_ms for point in points)])
    line = Line(path([(index, point.latency_ms) for index, point in enumerate(points)], x, y))
    chart = Chart("Trend", "ms", x, y, [line], note=f"This and {counted(last, 'earlier run')}, by verdict.")
    for index, point in enumerate(points):
        latency = format_ms(point.latency_ms) if point.latency_ms else "no time"
        tip = f"{_when(point, '%Y-%m-%d %H:%M UTC')}: {point.state}, outputs {point.outputs}, {latency}"
        kind = "mismatch" if point.outputs == "mismatch" else point.state
        chart.dots.append(
            Shape(x.at(index), y.at(point.latency_ms or 0), f"{tip} (run {point.id})", kind=kind)
        )
    return chart
