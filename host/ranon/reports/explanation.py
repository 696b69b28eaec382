"""An explanation, for a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ranon.records.explanation import Explanation
from ranon.records.finding import Finding
from ranon.records.placement import Placement
from ranon.records.printable import printable
from ranon.records.result import Latency
from ranon.records.units import counted, format_ms

_COLOURS = {"full": "green", "cpu": "cyan", "partial": "yellow", "unproven": "yellow", "none": "red"}
_SEVERITIES = {"error": "red", "warning": "yellow", "note": "cyan"}
_FALLBACKS_SHOWN, _ITEMS_SHOWN, _FACT_CHARACTERS = 20, 8, 400


def _verdict(explanation: Explanation) -> Text:
    if explanation.verdict is None:
        failed = explanation.status not in (None, "ok")
        return (
            Text("no verdict: the run failed", "bold red")
            if failed
            else Text("no verdict: no placement is stated")
        )
    style = f"bold {_COLOURS[explanation.verdict]}"
    return Text.assemble((explanation.verdict, style), " (simulated)" if explanation.simulated else "")


def _placement(placement: Placement) -> str:
    parts = [
        f"{counted(placement.on_device, placement.unit)} on the device",
        f"{placement.off_device:,} off it",
    ]
    parts += [f"{placement.unplaced:,} unplaced"] if placement.unplaced else []
    parts += [counted(placement.conversions, "conversion")] if placement.conversions else []
    return ", ".join(parts) + ("" if placement.complete else " (the list is not complete)")


def _latency(latency: Latency) -> str:
    figures = {name: getattr(latency, name) for name in ("median", "mean", "p99", "min", "max")}
    known = ", ".join(f"{name} {format_ms(value)}" for name, value in figures.items() if value is not None)
    about = [latency.scope, latency.count and counted(latency.count, "inference")]
    about.append("as the tool reports it" if latency.basis == "tool_average" else None)
    return known and f"{known} ({'; '.join(str(part) for part in about if part)})"


def _value(value: object) -> str:
    if isinstance(value, dict):
        items = [f"{key} {_nested(item)}" for key, item in value.items() if item is not None]
    elif isinstance(value, list | tuple):
        items = [_nested(item) for item in value[: _ITEMS_SHOWN + 1]]
    else:
        return f"{value:.6g}" if isinstance(value, float) else str(value)
    return ", ".join(items[:_ITEMS_SHOWN]) + (", ..." if len(items) > _ITEMS_SHOWN else "")


def _nested(value: object) -> str:
    return f"({_value(value)})" if isinstance(value, dict | list | tuple) else _value(value)


def _rows(explanation: Explanation) -> Iterator[tuple[str, str | None]]:
    yield "Device", explanation.device
    yield "Version", explanation.version
    yield "Precision", explanation.precision
    if (placement := explanation.placement) and explanation.layers:
        yield "Placement", _placement(placement)
        for index, fallback in enumerate(placement.fallbacks[:_FALLBACKS_SHOWN]):
            op = f" ({fallback.op})" if fallback.op else ""
            where = f" on {fallback.device}" if fallback.device else ""
            yield "" if index else "Fell back", f"{fallback.name}{op}{where}"
        if (more := len(placement.fallbacks) - _FALLBACKS_SHOWN) > 0:
            yield "", f"and {more:,} more; --json names them"
    yield "Activity", ", ".join(f"{name} {one.state}" for name, one in explanation.activity.items())
    yield "Outputs", explanation.outputs.status if explanation.outputs else None
    yield "Latency", _latency(explanation.latency_ms)


def _grid(rows: list[tuple[str, Text]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in rows:
        grid.add_row(Text(printable(label)), text)
    return grid


def _finding(finding: Finding) -> Iterator[RenderableType]:
    yield ""
    yield Text.assemble(
        (f"{printable(finding.code)}: ", f"bold {_SEVERITIES[finding.severity]}"), printable(finding.message)
    )
    yield Padding(Text(f"Fix: {printable(finding.fix)}"), (0, 0, 0, 2), expand=False)


def describe_explanation(explanation: Explanation) -> Iterator[RenderableType]:
    yield Text(printable(f"{', '.join(explanation.files)}: {explanation.kind}"), "bold")
    rows = [(label, Text(printable(value))) for label, value in _rows(explanation) if value]
    yield _grid([("Verdict", _verdict(explanation)), *rows])
    for finding in explanation.findings:
        yield from _finding(finding)
    facts = {key: _value(value) for key, value in explanation.facts.items() if value is not None}
    shown = {
        key: text if len(text) <= _FACT_CHARACTERS else f"{text[:_FACT_CHARACTERS]} ..."
        for key, text in facts.items()
    }
    if any(shown.values()):
        yield ""
        yield _grid([(key, Text(printable(text), "dim")) for key, text in shown.items() if text])
