"""`ranon report --trace`."""

import json
import statistics

import pytest

from tests.support.cli import ranon


def test_steps_inferences_and_counters_share_a_time_line(conv_model, orin, tmp_path):
    (orin / "sys/class/thermal/thermal_zone0/temp").write_text("broken")
    run = ("run", conv_model, "--runtime", "onnxruntime", "--sysroot", orin, "--iterations", 20, "--json")
    result = ranon(*run).record
    ranon("report", "last", "--trace", tmp_path / "run.json")
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]

    inferences = [event for event in events if event["name"] == "inference"]
    assert len(inferences) == 20
    median_ms = statistics.median(event["dur"] for event in inferences) / 1000
    assert median_ms == pytest.approx(result["latency_ms"]["median"], abs=0.001)
    first, last = inferences[0]["ts"], inferences[-1]["ts"]
    steps = [event for event in events if "argv" in event.get("args", {})]
    assert any(step["ts"] <= first <= last <= step["ts"] + step["dur"] for step in steps)

    counters = [event for event in events if event["ph"] == "C"]
    watts = {round(event["args"]["(W)"], 6) for event in counters if event["name"] == "power.VDD_CPU_CV"}
    assert watts == {2.0}
    assert min(event["ts"] for event in counters) <= first
    assert not any(event["name"].startswith("temperature.cpu") for event in counters)
    assert any(event["name"] == "it reads 'broken'" for event in events)
