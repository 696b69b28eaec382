"""An earlier run, as the history remembers it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrendPoint:
    id: str
    created: float  # Seconds since the epoch.
    state: str  # The verdict, or the status of a run that has none.
    outputs: str
    latency_ms: float | None  # The median, or else the tool's average.
    is_repeat: bool  # The model's file, inputs, versions and conditions were those of the run asked about.
