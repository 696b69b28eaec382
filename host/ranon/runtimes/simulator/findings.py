"""Findings of simulated boards."""

from ranon.records.finding import FindingKind

SIMULATED = FindingKind(
    "simulated",
    "note",
    "The board is simulated. Placement comes from rules, and every time, load and memory figure is the host's.",
    "Run on a real board for speed, and for proof of placement.",
)
