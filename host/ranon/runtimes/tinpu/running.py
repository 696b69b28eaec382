"""The job that runs a model on the chip, and what its evidence says."""

from pathlib import Path
from typing import Any

from ranon.records.errors import UnsuitedError, UsageError
from ranon.records.evidence import Evidence
from ranon.records.reading import Reading
from ranon.records.result import Activity
from ranon.records.units import counted, parse_seconds
from ranon.runtimes import harness
from ranon.runtimes.base import Run
from ranon.runtimes.host_tools import shell_words
from ranon.runtimes.options import refuse_unknown
from ranon.runtimes.simulator.findings import SIMULATED
from ranon.runtimes.tinpu import chip, fault_findings, firmware
from ranon.runtimes.tinpu.address import port_plan
from ranon.runtimes.tinpu.faults import read_fault
from ranon.runtimes.tinpu.firmware import Manifest
from ranon.runtimes.tinpu.options import COMPILE_OPTIONS, RUN_OPTIONS

_REPLY_TIMEOUT_S, _INFERENCE_TIMEOUT_S = 2.0, 30.0


def _seconds(run: Run, key: str, default: float) -> float:
    try:
        seconds = parse_seconds(run.request.options.get(key, default))
    except ValueError:
        seconds = 0.0
    if not 0 < seconds <= 86400:
        raise UsageError(
            f"Bad --option {key}={run.request.options[key]}.", "Give a time such as 500ms or 10s."
        )
    return seconds


def _bridge_plan(run: Run) -> dict[str, Any]:
    options = run.request.options
    known = [*RUN_OPTIONS, *(COMPILE_OPTIONS if run.model.format == "onnx" else ())]
    refuse_unknown(options, known, "The runtime tinpu", run.model.name)
    if (when := options.get("flash", "auto").lower()) not in ("auto", "always", "never"):
        raise UsageError(f"Bad --option flash={when}.", "Give auto, always or never.")
    return {
        **port_plan(run.spec),
        "flash": when,
        "flash_command": shell_words(run.spec.flash or "", "--flash"),
        "reply_timeout_s": _seconds(run, "reply_timeout", _REPLY_TIMEOUT_S),
        "inference_timeout_s": _seconds(run, "inference_timeout", _INFERENCE_TIMEOUT_S),
    }


def _image(run: Run) -> Path:
    if run.model.format == firmware.FORMAT:
        if run.request.vendor_args:
            raise UsageError(f"{run.model.name} is already compiled.", "Leave out --vendor-arg.")
        return run.request.model
    from ranon.runtimes.compile_cache import compile_cached, request_for

    fed = run.inputs().samples[0]
    free = [s.name for s in run.model.inputs or [] if not all(isinstance(n, int) for n in s.shape or [None])]
    request = request_for(run.request, chip.TARGET, device=run.device, shapes={n: fed[n].shape for n in free})
    return compile_cached(request, None, run.observer).paths[0]


def run_on_chip(run: Run) -> None:
    plan, image = _bridge_plan(run), _image(run)
    manifest = firmware.manifest_of(image)
    assert manifest
    if manifest.device != run.device:
        raise UnsuitedError(
            f"{image.name} was built for the {manifest.device}.", f"Compile it with --device {run.device}."
        )
    run.evidence.notes["firmware"] = manifest.model_dump(mode="json") | {"probe_config": ""}
    samples = [
        {s.name: sample[s.name].astype(s.dtype) for s in manifest.inputs} for sample in run.inputs().samples
    ]
    for spec, sample in ((spec, sample) for spec in manifest.inputs for sample in samples):
        if sample[spec.name].size != firmware.element_count(spec):
            raise UsageError(
                f"The inputs for {spec.name} differ in shape.", "A build takes one shape: give only that."
            )
    outputs = [
        {**spec.model_dump(), "size": firmware.element_count(spec) * firmware.TYPES[spec.dtype][2]}
        for spec in manifest.outputs
    ]
    plan |= {
        "hash": manifest.model_hash,
        "image": firmware.IMAGE,
        "config": manifest.probe_config,
        "outputs": outputs,
    }
    run.submit(
        harness.harness_job(run, "ranon_agent.runners.bridge", plan, {firmware.IMAGE: image}, samples=samples)
    )


def _read_interrupts(reading: Reading, counts: list[int], manifest: Manifest) -> None:
    if not counts:
        reading.activity["npu"] = Activity(
            state="unknown", reason="this library's interrupts cannot be counted"
        )
        return
    reading.activity["npu"] = Activity(state="seen" if any(counts) else "idle", events=sum(counts))
    reading.facts["interrupts_per_inference"] = fewest = min(counts)
    claimed = len(manifest.facts["npu_layers"])
    if reading.placement and fewest < claimed:
        reading.placement.complete = False
        reading.placement.gap = (
            f"mod.a has {claimed} NPU layers, and an inference raised {counted(fewest, 'interrupt')}."
        )
        reading.placement.remedy = "Compare its cycles with those of --device cpu."


def _read_chip_times(reading: Reading, wire: Reading, report: dict[str, Any], manifest: Manifest) -> None:
    """The harness timed the wire. It only says how many inferences each phase made."""
    hertz, cycles = int(report["firmware"]["hertz"]), report["cycles"]
    start = 1 + len(wire.warmup_ms)
    timed = slice(start, start + len(wire.samples_ms))
    times_ms = [count / hertz * 1000 for count in cycles]
    reading.first_inference_ms, reading.warmup_ms, reading.samples_ms = (
        times_ms[0],
        times_ms[1:start],
        times_ms[timed],
    )
    reading.starts_s, reading.scope = wire.starts_s, "inference on the chip, to the finished flag"
    reading.memory |= manifest.memory
    reading.conditions["clock_hz"] = hertz
    reading.facts["median_cycles"] = sorted(cycles[timed])[len(wire.samples_ms) // 2]
    if manifest.device == "npu":
        _read_interrupts(reading, report["interrupts"][timed], manifest)


def read_run(evidence: Evidence) -> Reading:
    manifest = Manifest.model_validate(evidence.notes["firmware"])
    wire, report = harness.read_harness(evidence), harness.harness_report(evidence)
    reading = Reading(wire.failure, wire.blame, manifest.compiler_version, firmware.precision_of(manifest))
    # The TINPU graph is itself the chip's integer arithmetic, so its outputs have no rounding to excuse.
    reading.checked_as = "fp32" if manifest.form == "tinpu" else None
    reading.placement, reading.findings = manifest.placement, [*manifest.findings]
    reading.facts = {**manifest.facts, "model_hash": manifest.model_hash, "flashed": "flash" in report}
    reading.facts |= {key: report.get(key) for key in ("port", "probe")}
    if report.get("firmware", {}).get("emulated") == "1":
        reading.simulated = True
        message = f"The firmware ran on an emulated {report['firmware']['chip']}, so its times mean nothing."
        reading.findings.append(SIMULATED(message))
    if report.get("repeats"):
        reading.findings.append(
            fault_findings.LINE_RETRIED(f"{counted(report['repeats'], 'command')} had to be sent again.")
        )
    if fault := read_fault(report):
        reading.failure, reading.blame = fault
    elif wire.samples_ms:
        _read_chip_times(reading, wire, report, manifest)
    return reading
