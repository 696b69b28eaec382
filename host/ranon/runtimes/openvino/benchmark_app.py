"""The log of OpenVINO's benchmark_app."""

import re

from ranon.files.document import Document
from ranon.records.placement import Layer, PlacementClaim
from ranon.records.reading import Reading
from ranon.records.result import Latency
from ranon.runtimes.openvino import devices
from ranon.runtimes.openvino.errors import read_failure
from ranon.runtimes.openvino.placement import NPUW_GAP, ON_THE_HOST
from ranon.runtimes.readers import Account

PRECISIONS = {"f32": "fp32", "float32": "fp32", "f16": "fp16", "float16": "fp16", "bfloat16": "bf16"}
_NUMBER = r"(\d+(?:\.\d+)?)"
_NPUW = re.compile(r"NPU_USE_NPUW\W{1,4}(?:YES|True|1)")
# A row of -pc.
_HOST_KERNEL = re.compile(
    r"^(?:\[ INFO \] )?(\S{1,400}) +(?:Status\.)?EXECUTED +layerType: (\S+) +execType: \S*cpu_impl",
    re.MULTILINE,
)


def is_benchmark_log(document: Document) -> bool:
    text = document.text
    return bool(re.search(r"\[Step \d+/11\] ", text)) or (
        "Execution Devices:" in text and "Throughput:" in text
    )


def _number(pattern: str, text: str) -> float | None:
    match = re.search(pattern.replace("#", _NUMBER), text)
    return float(match[1]) if match else None


def _ms(label: str, text: str) -> float | None:
    match = re.search(rf"{label}:? +{_NUMBER} ([mu])s", text)
    return float(match[1]) / (1000 if match[2] == "u" else 1) if match else None


def _latency(text: str) -> Latency | None:
    report = text[max(text.rfind("Count:"), 0) :]
    median, count = _ms("(?:Median|Latency)", report), _number(r"Count: +# iterations", report)
    mean = _ms("(?:Average|AVG)", report)
    if median is None and mean is None:  # With -latency_percentile there is no median.
        return None
    return Latency(
        basis="tool_average",
        scope="inference request, with others in flight" if "asynchronously" in text else "inference request",
        count=None if count is None else int(count),
        median=median,
        mean=mean,
        min=_ms("M(?:in|IN)", report),
        max=_ms("M(?:ax|AX)", report),
    )


def _asked_for(text: str) -> tuple[str | None, bool]:
    """The device, and whether the log shows that no virtual device stood in front of it."""
    if flag := re.search(r"benchmark_app\S{0,20} [^\n]{0,2000}?(?<= )-d +[\"']?([\w:,.()-]+)", text):
        return devices.wanted_device(flag[1]), devices.mode_of(flag[1]) is None
    listing = text.partition("Device info")[2].partition("[Step 3/")[0]
    plugins = re.findall(r"^(?:\[ INFO \])?[ \t]*([A-Z]{3,10}(?:\.\d)?) *$", listing, re.MULTILINE)
    physical = [name for name in plugins if name not in devices.VIRTUAL]
    return devices.wanted_device(",".join(physical)), bool(physical) and physical == plugins


def _placement(device: str, before: list[str], after: list[str], plain: bool) -> PlacementClaim:
    used = dict.fromkeys(devices.family(name) for name in after)
    layers = [
        Layer(
            name="the model" if len(used) == 1 else "part of the model",
            role="on_device" if name == device else "off_device",
            device=name,
        )
        for name in used
    ]
    claim = PlacementClaim(unit="subgraph", layers=layers, complete=True)
    if device in used and not plain and before != after:
        claim.complete = False
        claim.gap = f"Some of the timed inferences may have run before {device} took over."
        claim.remedy = f"Run with `-d {device.upper()}` alone."
    return claim


def _allow_for_the_host(claim: PlacementClaim, device: str | None, text: str) -> None:
    """A plugin's own use of the CPU is not among the execution devices."""
    if device == "npu" and _NPUW.search(text):
        claim.complete, claim.gap = False, NPUW_GAP
    elif device == "gpu":
        claim.layers += [
            Layer(name=name, op=op, role="off_device", device="cpu", reason=ON_THE_HOST)
            for name, op in _HOST_KERNEL.findall(text)
        ]


def read_benchmark_log(document: Document) -> Account:
    text = document.text
    version = re.search(r"Build\W{1,60}(20\d\d\.\d+(?:\.\d+)?)", text)
    hint = re.findall(r"INFERENCE_PRECISION_HINT: (?:<Type: ')?(\w+)", text)
    reading = Reading(
        version=version[1] if version else None,
        precision=PRECISIONS.get(hint[0], hint[0]) if len(set(hint)) == 1 else None,
        tool_latency=_latency(text),
        load_ms=_ms("(?:Compile model|Load network) took", text),
        first_inference_ms=_ms("First inference took", text),
    )
    listed = [
        re.findall(r"\(?[A-Z]+[.\d]*\)?", "".join(re.findall(rf"{label}: ?([^\n]*)", text)[:1]))
        for label in ("EXECUTION_DEVICES", "Execution Devices")
    ]
    before, after = listed
    throughput = _number(r"Throughput: +# FPS", text)
    reading.facts = {"execution_devices": after or before or None, "throughput_per_s": throughput}
    device, plain = _asked_for(text)
    if throughput is None and (failure := read_failure(text)):
        reading.failure, reading.blame = failure.finding, failure.blame
        reading.facts |= failure.facts
    elif after:
        device = device or devices.wanted_device(",".join(after))
        reading.placement = _placement(str(device), before, after, plain)
    elif device and plain and throughput is not None:
        # Releases before 2022.3 list no execution devices, but a device named alone cannot fall back.
        reading.placement = _placement(device, [], [device], plain)
    elif device:
        reading.placement = PlacementClaim(gap="The log does not say which devices ran the timed inferences.")
    if reading.placement:
        _allow_for_the_host(reading.placement, device, text)
    return Account(reading, device, completed=throughput is not None)
