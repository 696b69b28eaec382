"""Charts of what the board's sensors read, from before the model was loaded to after it ran."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ranon.judge.series import stretches
from ranon.records.evidence import JobEvidence
from ranon.records.sensor import BOARD_CPU, CUMULATIVE, Channel, Series, Window
from ranon.reports.page.drawing import Chart, Line, Point, across, path, upwards

_MOST_LINES = 6
# Counters move in ticks, so their rate over a shorter time than this is mostly rounding.
_SHORTEST_STRETCH_S = 0.1
_MOST_STRETCHES = 150


@dataclass(frozen=True)
class _Kind:
    title: str
    unit: str
    takes: Callable[[Channel], bool]
    scale: float = 1.0
    spans: tuple[float, ...] = (0.0,)  # Values that the axis always holds.
    expected: bool = True  # Its absence is worth a word.


def _is_activity(channel: Channel) -> bool:
    shares = ("busy_time", "awake_time", "load")
    return channel.name == BOARD_CPU or bool(channel.device and channel.quantity in shares)


_KINDS = (
    _Kind("Activity", "% of the time", _is_activity, 100, (0.0, 100.0)),
    _Kind("Events", "a second", lambda channel: channel.quantity == "events", expected=False),
    _Kind("Power", "W", lambda channel: channel.quantity == "power"),
    _Kind("Temperature", "°C", lambda channel: channel.quantity == "temperature", spans=()),
    _Kind("Clocks", "MHz", lambda channel: channel.name.startswith("clock."), 1e-6, expected=False),
)


def _thinned(series: Series) -> Series:
    """Keeps each reading that shows a hole or a reset."""
    gap = max(_SHORTEST_STRETCH_S, (series.times[-1] - series.times[0]) / _MOST_STRETCHES)
    thin, before = Series(series.channel), None
    for time, value in zip(series.times, series.values, strict=True):
        if value is None or before is None or value < before or time - thin.times[-1] >= gap:
            thin.times.append(time)
            thin.values.append(value)
        before = value
    return thin


def _points(series: Series, scale: float, cpu_count: int | None) -> list[Point]:
    channel = series.channel
    points: list[Point] = list(zip(series.times, series.values, strict=True))
    if points and channel.quantity in CUMULATIVE:
        points = [(at, rate) for *ends, rate in stretches(_thinned(series)) for at in ends]
    if channel.name == BOARD_CPU:
        points = [(at, rate / cpu_count if cpu_count and rate is not None else None) for at, rate in points]
    if _is_activity(channel):
        # Over 100% is a counter that moved late, unless it is well over and may be several engines' work.
        real = 1.25 if channel.device and channel.quantity == "busy_time" else float("inf")
        points = [(at, 1.0 if value and 1 < value < real else value) for at, value in points]
    return [(at, None if value is None else value * scale) for at, value in points]


def _name(channel: Channel) -> str:
    name = channel.name.removeprefix(f"{channel.quantity}.")
    return name.removesuffix("_time").replace(".", " ") if _is_activity(channel) else name


def _chart(
    kind: _Kind, series: Sequence[Series], whole: Window, timed: Window | None, cpu_count: int | None
) -> Chart | None:
    lines = []
    for one in series:
        points = _points(one, kind.scale, cpu_count) if kind.takes(one.channel) else []
        if known := [value for _, value in points if value is not None]:
            lines.append((one.channel, [(at - whole.start, value) for at, value in points], known))
    if not lines:
        return None
    lines.sort(key=lambda line: (line[0].name == BOARD_CPU, -max(line[2])))
    shown, hidden = lines[:_MOST_LINES], len(lines) - _MOST_LINES
    x = across(0, whole.seconds, " s")
    y = upwards([*kind.spans, *(value for *_, known in shown for value in known)])
    chart = Chart(kind.title, kind.unit, x, y, [Line(path(p, x, y), _name(c)) for c, p, _ in shown])
    if timed:
        chart.band = x.at(max(timed.start - whole.start, 0)), x.at(min(timed.end, whole.end) - whole.start)
    if hidden > 0:
        chart.note = f"{hidden:,} more are not drawn."
    return chart


def sensor_charts(job: JobEvidence, cpu_count: int | None) -> tuple[list[Chart], list[str]]:
    """And what the board gave no readings of."""
    series = [one for one in job.series() if one.times]
    whole = Window(
        min((one.times[0] for one in series), default=0), max((one.times[-1] for one in series), default=0)
    )
    charts = [(kind, _chart(kind, series, whole, job.timed, cpu_count)) for kind in _KINDS]
    missing = [kind.title.lower() for kind, chart in charts if not chart and kind.expected]
    return [chart for _, chart in charts if chart], missing
