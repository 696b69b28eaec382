"""What else than speed differs between two results, and what of it got worse."""

import json
from collections.abc import Iterator
from pathlib import PurePath

from ranon.records.comparison import Difference, Regression
from ranon.records.errors import MODEL_FAULT
from ranon.records.request import RunRequest
from ranon.records.result import Result
from ranon.records.units import counted, first_few, format_bytes

_RANKS = {"full": 3, "partial": 2, "unproven": 1, "none": 0}
_CLOCK_SHARE, _RESOURCE_SHARE, _DEGREES = 0.03, 0.10, 5.0
# The result itself says what became of these.
_OPTIONS_SHOWN_ELSEWHERE = {"model", "device", "runtime", "precision", "inputs", "shapes", "seed"}


def _text(value: object) -> str | None:
    if value is None or value in ({}, []):
        return None
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)


def _placement(result: Result) -> str | None:
    placed = result.placement
    if not placed:
        return None
    off = f" ({first_few([layer.name for layer in placed.fallbacks])})" if placed.fallbacks else ""
    return f"{counted(placed.on_device, placed.unit)} on the device, {placed.off_device:,} off it{off}"


def _inputs(result: Result) -> str | None:
    if not result.inputs:
        return None
    shapes = ", ".join("x".join(map(str, tensor.shape or [])) for tensor in result.inputs.tensors)
    return f"{result.inputs.source} {shapes} ({result.inputs.sha256[:8]})"


def _options(request: RunRequest | None) -> dict[str, object]:
    given = request.model_dump(exclude=_OPTIONS_SHOWN_ELSEWHERE) if request else {}
    return {
        name: value.name if isinstance(value, PurePath) else value
        for name, value in given.items()
        if value is not None
    }


def _stated(result: Result, request: RunRequest | None) -> dict[str, object]:
    return {
        "status": result.status,
        "verdict": result.verdict,
        "placement": _placement(result),
        "outputs": result.outputs.status,
        "simulated": result.simulated,
        "model": f"{result.model.name} ({(result.model.sha256 or 'no hash')[:8]})",
        "board": result.board.name,
        "device": result.device,
        "precision": result.precision,
        "runtime": " ".join(filter(None, [result.runtime.name, result.runtime.version])),
        "inputs": _inputs(result),
        "timed": result.latency_ms.scope,
        "os": result.board.os,
        **{f"board.{name}": value for name, value in result.board.details.items()},
        **_options(request),
        **{name: value for name, value in result.conditions.items() if value is not None},
        "warnings": ", ".join(sorted({f.code for f in result.findings if f.severity == "warning"})) or None,
    }


def _apart(a: float, b: float, share: float) -> bool:
    return abs(a - b) > share * min(a, b)


def _measured(a: Result, b: Result) -> Iterator[Difference]:
    """Readings never repeat exactly, so only a clear change counts."""
    for name in sorted(a.sensors.keys() & b.sensors.keys()):
        first, second = a.sensors[name].mean, b.sensors[name].mean
        if name.startswith(("clock.", "clock_limit.")) and _apart(first, second, _CLOCK_SHARE):
            yield Difference(what=name, a=f"{first / 1e6:.0f} MHz", b=f"{second / 1e6:.0f} MHz")
        elif name.startswith("temperature.") and abs(first - second) > _DEGREES:
            yield Difference(what=name, a=f"{first:.0f} C", b=f"{second:.0f} C")
    for what, one, other, shown in (
        ("power", a.power.mean_w, b.power.mean_w, "{:.2f} W".format),
        ("peak memory", a.memory.peak_rss_bytes, b.memory.peak_rss_bytes, format_bytes),
    ):
        if one and other and _apart(one, other, _RESOURCE_SHARE):
            yield Difference(what=what, a=shown(one), b=shown(other))


def differences(
    a: Result, b: Result, request_a: RunRequest | None = None, request_b: RunRequest | None = None
) -> list[Difference]:
    both = request_a is not None and request_b is not None
    first, second = _stated(a, request_a if both else None), _stated(b, request_b if both else None)
    if a.status != "ok" or b.status != "ok":
        # A run that broke off never learnt much of this, which is not the same as a change.
        first = {name: value for name, value in first.items() if None not in (value, second.get(name))}
        second = {name: second[name] for name in first}
    stated = [
        Difference(what=name, a=_text(first.get(name)), b=_text(second.get(name))) for name in first | second
    ]
    return [*(one for one in stated if one.a != one.b), *_measured(a, b)]


def _worse_placement(a: Result, b: Result) -> Iterator[Regression]:
    if a.verdict in _RANKS and b.verdict in _RANKS and _RANKS[b.verdict] < _RANKS[a.verdict]:
        message = f"The verdict went from {a.verdict} to {b.verdict}."
        yield Regression(what="verdict", message=message, proven=b.verdict != "unproven")
    before, after = a.placement, b.placement
    # Counts of layers mean nothing between two different networks, or from a list that is cut.
    alike = (a.model.name, a.device) == (b.model.name, b.device)
    if not (alike and before and after and before.complete and before.unit == after.unit):
        return
    if after.off_device > before.off_device:
        known = {layer.name for layer in before.fallbacks}
        new = first_few([layer.name for layer in after.fallbacks if layer.name not in known])
        counts = f"Off {b.device}: {counted(after.off_device, after.unit)}, up from {before.off_device:,}"
        yield Regression(what="placement", message=f"{counts} ({new})." if new else f"{counts}.")


def regressions(a: Result, b: Result) -> list[Regression]:
    if a.status != "ok":
        return []
    if b.status != "ok":
        why = f" {b.findings[0].message}" if b.findings else ""
        message = f"A ran to the end and B did not ({b.status}).{why}"
        return [Regression(what="status", message=message, proven=b.exit_status == MODEL_FAULT)]
    found = list(_worse_placement(a, b))
    was, now = a.outputs.status, b.outputs.status
    if now != was and (now == "mismatch" or was == "match"):
        message = f"The outputs went from {was} to {now}."
        found.insert(0, Regression(what="outputs", message=message, proven=now == "mismatch"))
    return found
