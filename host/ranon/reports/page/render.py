"""Fills the page's templates. Every value is escaped on its way in, and the page's policy lets nothing run."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version

import jinja2
from markupsafe import Markup

from ranon.records.evidence import JobEvidence
from ranon.records.printable import printable
from ranon.records.result import Result
from ranon.records.trend import TrendPoint
from ranon.records.units import counted, format_bytes, format_ms
from ranon.reports import parts
from ranon.reports.comparison import cell_lines
from ranon.reports.contents import STATES, Contents
from ranon.reports.page import drawing, latency
from ranon.reports.page.layers import layer_map
from ranon.reports.page.matrix import matrix
from ranon.reports.page.sensors import sensor_charts
from ranon.reports.result import MEANINGS

# A run's measured job and its samples. They are asked for one run at a time, since they can be large.
Raw = Callable[[Result], tuple[JobEvidence | None, Sequence[float]]]


def _figures(result: Result) -> list[tuple[str, str, str | None]]:
    """Each with its name, and a remark."""
    times, timing, power = result.latency_ms, result.timing, result.power
    interval, rate, joules = times.median_ci95, timing.throughput_per_s, power.energy_per_inference_j
    within = f"95% CI {format_ms(interval[0])} to {format_ms(interval[1])}" if interval else None
    sizes = {"Peak memory": result.memory.peak_rss_bytes, "Flash": result.memory.flash_bytes}
    figures = [
        (
            "Median" if times.median else "Average",
            format_ms(level) if (level := times.median or times.mean) else None,
            "as the tool gave it" if times.basis == "tool_average" else within,
        ),
        (
            "p99",
            times.p99 and format_ms(times.p99),
            counted(times.count, "inference") if times.count else None,
        ),
        ("Throughput", rate and f"{rate:,.1f} /s", None),
        ("Load time", timing.load_ms and format_ms(timing.load_ms), None),
        *((name, size and format_bytes(size), None) for name, size in sizes.items()),
        ("RAM", result.memory.ram_bytes and format_bytes(result.memory.ram_bytes), None),
        (
            "Power",
            power.mean_w and f"{power.mean_w:.2f} W",
            f"{joules * 1000:.4g} mJ an inference" if joules else None,
        ),
    ]
    return [(name, str(value), remark) for name, value, remark in figures if value]


def _evidence(result: Result) -> dict[str, parts.Lines]:
    rows = {
        "Placement": parts.placement_lines(result.placement, result.device),
        "Activity": parts.activity_lines(result.activity),
        "Outputs": parts.output_lines(result.outputs) if result.status == "ok" else [],
    }
    return {heading: lines for heading, lines in rows.items() if lines}


def _conditions(result: Result) -> dict[str, str]:
    stated = {
        "product": result.board.product,
        "os": result.board.os,
        **result.board.details,
        "model sha256": result.model.sha256,
        "inputs": result.inputs and result.inputs.source,
        "timed": result.latency_ms.scope,
        **result.conditions,
    }
    return {
        name.replace("_", " "): value if isinstance(value, str) else json.dumps(value, default=str)
        for name, value in stated.items()
        if value not in (None, {}, [])
    }


def _charts(result: Result, trend: Sequence[TrendPoint], raw: Raw) -> tuple[list[drawing.Chart], list[str]]:
    job, samples = raw(result)
    sensors, missing = sensor_charts(job, result.board.cpu_count) if job else ([], ["any sensor"])
    charts = [
        latency.distribution(result.latency_ms),
        *sensors,
        latency.trend(trend),
        latency.in_order(samples),
    ]
    return [chart for chart in charts if chart], missing if result.status == "ok" else []


def _when(stamp: str) -> str:
    return datetime.fromisoformat(stamp).astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC")


def _as_text(value: object) -> object:
    return value if isinstance(value, Markup) else printable("" if value is None else value)


def page_text(contents: Contents, trends: Mapping[str, Sequence[TrendPoint]], raw: Raw) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        STATES=STATES,
        MEANINGS=MEANINGS,
        drawing=drawing,
        when=_when,
        figures=_figures,
        evidence=_evidence,
        conditions=_conditions,
        layer_map=layer_map,
        cell_lines=cell_lines,
        charts=lambda result: _charts(result, trends.get(result.id, ()), raw),
    )
    return environment.get_template("page.html").render(
        contents=contents, matrix=matrix(contents.entries), version=version("ranon")
    )
