"""The JSON profile that a session writes, as a user brings it."""

import json
from collections import defaultdict
from typing import Any

from ranon.files.document import Document
from ranon.records.placement import PlacementClaim
from ranon.records.reading import Reading
from ranon.runtimes.onnxruntime.log_placement import SOME_ACCELERATOR, Assigned, claim_for
from ranon.runtimes.readers import Account

_KERNEL = "_kernel_time"


def is_profile(document: Document) -> bool:
    head = document.text[:20_000]
    return '"ph"' in head and any(f'{sign}"' in head for sign in (_KERNEL, "session_initialization"))


def _events(document: Document) -> tuple[list[Any], bool]:
    """A crash leaves a profile unclosed. It has one event a line, so those before the crash still count."""
    if isinstance(document.json, list):
        return document.json, True
    events = []
    for line in document.lines:
        try:
            events.append(json.loads(line.rstrip(", ")))
        except (ValueError, RecursionError):
            continue
    if not events:
        raise ValueError("it is not JSON")
    return events, False


def read_profile(document: Document) -> Account:
    events, closed = _events(document)
    runs_ms: list[float] = []
    kernels: dict[tuple[str, str | None, str], list[float]] = defaultdict(list)
    reading = Reading(scope="inference call, slowed by profiling")
    for event in (event for event in events if isinstance(event, dict) and "dur" in event):
        name, args, ms = str(event.get("name")), event.get("args") or {}, event["dur"] / 1000
        if name == "model_run":
            runs_ms.append(ms)
        elif name == "session_initialization":
            reading.load_ms = ms
        elif name.endswith(_KERNEL) and "provider" in args:
            kernels[name.removesuffix(_KERNEL), args.get("op_name"), args["provider"]].append(ms)
    # The first inference allocates and compiles, so it stands apart where there are others.
    reading.first_inference_ms = runs_ms[0] if runs_ms else None
    reading.samples_ms = runs_ms[1:] or runs_ms
    if not kernels:
        return Account(reading)
    assigned = [Assigned(*key, sum(ms[1:] or ms) / len(ms[1:] or ms)) for key, ms in kernels.items()]
    reading.facts["providers"] = sorted({node.provider for node in assigned})
    whole = closed and bool(runs_ms)
    device, reading.placement = claim_for(assigned, whole)
    if device == "cpu" and not whole:
        device, reading.placement = SOME_ACCELERATOR, PlacementClaim(gap="The profile is cut.")
    return Account(reading, device, completed=whole)
