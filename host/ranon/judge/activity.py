"""Whether an accelerator woke, from its own counters in a window against the idle baseline."""

from collections.abc import Iterable, Sequence
from typing import Literal

from ranon.judge.series import Growth, UnknownError, growth, readings, spread
from ranon.records.result import Activity
from ranon.records.sensor import Quantity, Series, Window

State = Literal["seen", "idle"]
# The closer a counter is to work itself, the more its word counts.
_COUNTERS: tuple[Quantity, ...] = ("busy_time", "events", "awake_time")
_AS_FAST = 0.8
_GAUGE_MARGIN = 0.02
# A counter kept in milliseconds or jiffies can stand still across a shorter window than this.
_SHORT_WINDOW_S = 0.05


def _counter_state(series: Series, moved: Growth, window: Window, baseline: Window | None) -> State:
    name = series.channel.path or series.channel.name
    if not moved.amount:
        if window.seconds < _SHORT_WINDOW_S and len(set(series.values)) > 1:
            raise UnknownError(f"the window was too short for {name} to move")
        return "idle"
    if baseline and growth(series, baseline).rate >= _AS_FAST * moved.rate:
        raise UnknownError(f"{name} was moving as fast before the run")
    return "seen"


def _gauge_rose(series: Series, window: Window, baseline: Window | None) -> bool:
    during, before = spread(series, window), spread(series, baseline) if baseline else None
    if not during:
        return False
    return during.max > _GAUGE_MARGIN and (
        not before or before.max < _AS_FAST * during.mean or not before.max
    )


def _record_share(activity: Activity, quantity: Quantity, moves: list[Growth]) -> None:
    if quantity == "events":
        activity.events = round(max(moved.amount for moved in moves))
    else:
        share = min(1.0, max(moved.rate for moved in moves))
        setattr(activity, "busy_fraction" if quantity == "busy_time" else "awake_fraction", share)


def _judge_device(own: Sequence[Series], window: Window, baseline: Window | None) -> Activity:
    activity, reasons = Activity(state="unknown"), []
    forced_on = any(any(readings(one, window)) for one in own if one.channel.quantity == "forced_on")
    for quantity in _COUNTERS:
        counters = [one for one in own if one.channel.quantity == quantity]
        moves, states = [], []
        for one in counters:
            try:
                if forced_on and quantity == "awake_time":
                    raise UnknownError("its power management is off, so it is always awake")
                moves.append(growth(one, window))
                states.append(_counter_state(one, moves[-1], window, baseline))
            except UnknownError as error:
                reasons.append(str(error))
        if moves:
            _record_share(activity, quantity, moves)
        if activity.state == "unknown" and states and ("seen" in states or len(states) == len(counters)):
            activity.state = "seen" if "seen" in states else "idle"
    if activity.state != "unknown":
        return activity
    kinds = ("load",) if forced_on else ("load", "awake")
    gauges = [one for one in own if one.channel.quantity in kinds]
    if any(_gauge_rose(gauge, window, baseline) for gauge in gauges):
        activity.state = "seen"
    else:
        activity.reason = reasons[0] if reasons else _no_counter(gauges)
    return activity


def _no_counter(gauges: Sequence[Series]) -> str:
    unreadable = next((gauge.channel for gauge in gauges if gauge.channel.error), None)
    if unreadable:
        return f"{unreadable.path} could not be read ({unreadable.error})"
    return "it has only a gauge, which can miss short work" if gauges else "the board has no counter for it"


def judge_activity(
    series: Sequence[Series], window: Window, baseline: Window | None, devices: Iterable[str] = ()
) -> dict[str, Activity]:
    """For each device that has a channel, and for `devices` in any case."""
    names = sorted({one.channel.device for one in series if one.channel.device} | set(devices))
    return {
        name: _judge_device([one for one in series if one.channel.device == name], window, baseline)
        for name in names
        if name != "cpu"
    }
