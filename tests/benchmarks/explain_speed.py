"""Checks that `ranon explain` takes time in proportion to a file's size: python -m tests.benchmarks.explain_speed [MB]

Prints seconds at a size and at four times that size. A ratio near 4 is linear; near 16, quadratic.
"""

import contextlib
import sys
import time

from ranon.records.errors import UsageError
from tests.support.pastes import explained

ORT = "2031-01-02 03:04:05.678901234 [V:onnxruntime:, session_state.cc:11 VerifyEachNodeIsAssignedToAnEp] "
CHAIN = "Exception from src/inference/src/cpp/core.cpp:1:"
# A start, and what is repeated after it.
SHAPES = {
    "verbose log": (
        "",
        "2031-01-02 03:04:05.678901234 [I:onnxruntime:, bfc_arena.cc:204 Extend] Extended by 1 byte.\n",
    ),
    "unknown text": ("", "Nothing that any reader knows stands in this line.\n"),
    "CI prefixes and colours": (
        "",
        "2031-04-05T06:07:08Z \x1b[0;33m[01/02/2031-03:04:05] [V] [TRT] Tactic: 0\x1b[m\n",
    ),
    "one long word": (ORT, "a"),
    "spaces": (CHAIN, " "),
    "empty lines": (ORT, "\n"),
    "brackets": ("", "["),
    "chains on one line": ("", CHAIN),
    "chains": ("", CHAIN + "\ncause\n\n"),
    "statuses": ("", "[ONNXRuntimeError] : 1 : FAIL : x\n"),
    "listings": ("", ORT + " All nodes placed on [CPUExecutionProvider]. Number of nodes: 150000\n"),
    "reasons on one line": (
        ORT + "All nodes placed on [AExecutionProvider].\n",
        "Force fallback to CPU execution ",
    ),
    "retries": (ORT + "Failed to create AExecutionProvider", "Falling back to ["),
    "benchmark steps": ("", "[Step 1/11] benchmark_app "),
    "a driver's name": ("", "dpu-"),
    "a wrapped list of layers": ("[I] [TRT] ------ Layers running on GPU:\n[I] [TRT] a,\n", "conv, relu,\n"),
    "clients": ("", "drm-driver: xe\n"),
}


def seconds(start, unit, size):
    text = start + unit * (size // len(unit))
    began = time.process_time()
    with contextlib.suppress(UsageError):
        explained(text)
    return time.process_time() - began


if __name__ == "__main__":
    size = int(float(sys.argv[1] if sys.argv[1:] else 2) * 1e6)
    seconds(*SHAPES["unknown text"], 100)
    for name, shape in SHAPES.items():
        small, large = seconds(*shape, size), seconds(*shape, 4 * size)
        print(f"{name:25} {small:6.2f} s {large:6.2f} s  ratio {large / small:4.1f}", flush=True)
