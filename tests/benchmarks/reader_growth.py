"""Time and memory of each kind of reader, at a usual size and at ten times that.

python -m tests.benchmarks.reader_growth [NAME...]

Time is CPU time, so a loaded machine changes little. Memory is how far the peak resident size rose. Each reading has a
process of its own. A ratio near 10 is linear, and near 100 quadratic. The exit status is 1 if any is above 20.
"""

import ctypes
import gc
import io
import json
import os
import re
import sys
import tempfile
import time
import traceback
import zipfile
from pathlib import Path

from tests.fuzzing import seed_files
from tests.fuzzing.targets import all_targets

_MOST_RATIO, _LEAST_S, _LEAST_MB = 20, 0.01, 1.0


def grown(name, mark, index=0, line=None):
    """From a count to a seed in which the line with `mark` is followed by that many like it, or like `line`."""
    lines = (
        next(seed for seed in seed_files.texts(name)[index:] if mark.encode() in seed).decode().split("\n")
    )
    at = next(at for at, one in enumerate(lines) if mark in one) + 1
    form = line or lines[at - 1].replace(mark, mark + "@")
    return lambda count: "\n".join(
        [*lines[:at], *(form.replace("@", str(n)) for n in range(count)), *lines[at:]]
    ).encode()


def bundle(seed, count):
    packed = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(seed)) as source,
        zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name in source.namelist():
            archive.writestr(name, source.read(name) * (count // 20 if name.endswith(".f64") else 1))
    return packed.getvalue()


def cases(targets, folder):
    """By name: the target, the usual count of what the file holds, and the file for a count."""

    def model(count):
        return seed_files.onnx_model(folder / "grown.onnx", count // 3).read_bytes()

    tactic = (
        "[01/02/2031-03:04:05] [V] [TRT] Tactic Name: sm80_xmma_fprop_implicit_gemm Tactic: 0x@ Time: 0.0@"
    )
    kernel = {
        "cat": "Node",
        "dur": 9,
        "name": "n@_kernel_time",
        "args": {"op_name": "Conv", "provider": "CPUExecutionProvider"},
    }
    row = ",,layer_@ (Name:n@ Type:convolutional),50,50,50,GPU,20,20,20,DSP"
    return {
        "verbose trtexec log": (
            "trtexec-log",
            200_000,
            grown("trtexec-log", "Layers Running on DLA", line=tactic),
        ),
        "trtexec layers": ("trtexec-log", 1000, grown("trtexec-log", "REDUCE: mean")),
        "trtexec times": (
            "trtexec-times",
            10_000,
            lambda n: json.dumps([{"startComputeMs": 1.5, "computeMs": 2.5}] * n).encode(),
        ),
        "tegrastats": ("tegrastats", 3600, lambda n: seed_files.texts("tegrastats")[-1] * (n // 2)),
        "ONNX Runtime log": ("onnxruntime-log", 1000, grown("onnxruntime-log", "Conv (stem")),
        "ONNX Runtime profile": (
            "onnxruntime-profile",
            2000,
            grown("onnxruntime-profile", "stem", line=json.dumps(kernel) + ","),
        ),
        "benchmark_app log": (
            "openvino-benchmark",
            10_000,
            grown("openvino-benchmark", "Compile model", line="[ INFO ] n@"),
        ),
        "snpe-diagview": (
            "snpe-diagview",
            1000,
            grown("snpe-diagview", "Layer Times", line="@: n@ : 9 us : CPU"),
        ),
        "snpe_bench CSV": ("snpe-bench-csv", 1000, grown("snpe-bench-csv", "layer_000", line=row)),
        "snpe-dlc-info": (
            "snpe-dlc-info",
            1000,
            grown("snpe-dlc-info", "| Id", line="| @ | n@ | Neuron | x@ | y@ | 1x4 | C | |"),
        ),
        "vai_c log": ("vai-c-log", 1000, grown("vai-c-log", "name = tail")),
        ".hwh": ("dpu-hwh", 10_000, grown("dpu-hwh", "dpu_clock")),
        "mod.a": ("tinpu-library", 300, seed_files.library),
        "ONNX": ("onnx", 3000, model),
        "check": ("check-jetson-orin", 300, model),
        "IR": (
            "ir",
            3000,
            grown(
                "ir",
                'name="w"',
                line='<layer id="c@" name="c@" type="Const"><data offset="0" size="8"/></layer>',
            ),
        ),
        "engine": ("engine", 20_000_000, lambda n: seed_files.engine() + bytes(n)),
        "npz": ("npz", 3000, lambda n: seed_files.tensors(n)["npz"][0]),
        "image": ("image", 1_000_000, lambda n: seed_files.image("JPEG", round(n**0.5))),
        "bundle": ("bundle", 100_000, lambda n: bundle(targets["bundle"].seeds[0], n)),
        "ssh_config": ("ssh_config", 1000, grown("ssh_config", "# Boards.", line="Host b@-*\n  Port 22")),
        "known_hosts": (
            "known_hosts",
            1000,
            grown("known_hosts", "|1|c2Fs", line="b@,192.0.2.1 ssh-rsa AAAAB3NzaC1yc2EA"),
        ),
        "inventory": (
            "inventory",
            50,
            grown("inventory", "boards:", line="  b@: {address: 'adb://@', labels: {rack: b}}"),
        ),
        "suite": ("suite", 50, grown("suite", "models:", line="  - {path: net.onnx, name: m@}")),
        "snpe_bench list": ("snpe-bench-list", 500, lambda n: b"images/0.raw\n" * n),
        "ModelMaker": (
            "modelmaker-config",
            100,
            grown("modelmaker-config", "training:", line="  key_@: [1, 2]"),
        ),
    }


def _status_mb(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def cost(target, path):
    """Seconds and MiB. A refusal ends the benchmark, since it would measure nothing."""
    reading, writing = os.pipe()
    if not os.fork():
        try:
            ctypes.CDLL(None).malloc_trim(0)  # Or memory that the parent freed would be used unseen.
            Path("/proc/self/clear_refs").write_text("5")
            before, began = _status_mb("VmRSS"), time.process_time()
            target.read(path)
            os.write(
                writing, json.dumps([time.process_time() - began, _status_mb("VmHWM") - before]).encode()
            )
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writing)
    os.wait()
    with open(reading) as answer:
        return json.load(answer)


def main(folder, names):
    os.environ["RANON_HOME"] = str(folder / "home")
    targets, worst = all_targets(folder), 0
    print(f"{'':22}{'MB':>8}{'seconds':>16}{'ratio':>7}{'MiB':>14}{'ratio':>7}")
    for name, (kind, count, make) in cases(targets, folder).items():
        if names and name not in names:
            continue
        target = targets[kind]
        target.read(target.lay(folder / kind, target.seeds[0]))  # For its imports.
        gc.freeze()
        small, large = (cost(target, target.lay(folder / kind, make(n))) for n in (count, 10 * count))
        ratios = [
            big / max(little, least)
            for big, little, least in zip(large, small, (_LEAST_S, _LEAST_MB), strict=True)
        ]
        worst = max(worst, *ratios)
        size = (folder / kind / target.file).stat().st_size / 1e6
        seconds, memory = f"{small[0]:8.2f}{large[0]:8.2f}", f"{small[1]:7.0f}{large[1]:7.0f}"
        print(f"{name:22}{size:8.2f}{seconds}{ratios[0]:7.1f}{memory}{ratios[1]:7.1f}", flush=True)
    return worst > _MOST_RATIO


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="ranon-") as scratch:
        sys.exit(main(Path(scratch), sys.argv[1:]))
