"""The host's work on an ONNX model before the board builds it: precision, Q/DQ nodes and INT8 ranges."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ranon.files.atomic import write_atomically
from ranon.files.digests import digest_of, file_sha256
from ranon.files.eviction import evict
from ranon.files.home import cache_folder
from ranon.graphs.onnx_file import load_onnx
from ranon.records.errors import UsageError
from ranon.runtimes.base import Run
from ranon.runtimes.harness import model_files
from ranon.runtimes.tensorrt import calibration, ranges
from ranon.runtimes.tensorrt.flags import option

T = TypeVar("T")
_STRIPPED_CACHE_BYTES = 1 << 30
_METHOD_VERSION = 1  # Raise it when a model or its scales would come out differently.


@dataclass(frozen=True)
class Source:
    """What trtexec builds from."""

    path: str  # In the job.
    files: dict[str, Path]
    precision: str
    scales: dict[str, float] | None
    ranges: str | None  # Where the INT8 ranges come from: `cache`, `inputs`, `qdq` or `invented`.


def _entry(suffix: str, *key: object) -> Path:
    return cache_folder("tensorrt") / f"{digest_of(_METHOD_VERSION, *key)}{suffix}"


def _remembered(compute: Callable[[], dict[str, T]], *key: object) -> dict[str, T]:
    """Saves importing onnx for a model that was seen before."""
    memo = _entry(".json", *key)
    try:
        known: dict[str, Any] = json.loads(memo.read_bytes())
    except (OSError, ValueError):
        known = compute()
        write_atomically(memo, json.dumps(known))
    return known


def operators(model: Path) -> dict[str, str]:
    """The operator of each node, by the name that TensorRT gives its layer."""

    def compute() -> dict[str, str]:
        nodes = load_onnx(model, weights=False).graph.node
        return {node.name or f"node_of_{node.output[0]}": node.op_type for node in nodes}

    return _remembered(compute, "operators", file_sha256(model))


def _without_qdq(run: Run) -> tuple[Path, dict[str, float]]:
    path = _entry(".onnx", "stripped", run.model.sha256)

    def compute() -> dict[str, float]:
        from ranon.runtimes.tensorrt.qdq import strip_qdq

        model = load_onnx(run.request.model, weights=True)
        scales = ranges.spread_scales(model.graph, strip_qdq(model))
        evict(path.parent, "*.onnx", _STRIPPED_CACHE_BYTES)
        write_atomically(path, model.SerializeToString())
        return ranges.equal_across_pools(model.graph, scales)

    scales = _remembered(compute, "qdq", run.model.sha256)
    return path, scales if path.exists() else compute()


def _measured_scales(run: Run, model: Path) -> dict[str, float]:
    request, inputs = run.request, run.calibration_inputs()

    def compute() -> dict[str, float]:
        run.observer.progress("Finding the INT8 ranges")
        loaded = load_onnx(model, weights=True)
        return ranges.equal_across_pools(loaded.graph, ranges.measure_scales(loaded, inputs))

    return _remembered(compute, "measured", run.model.sha256, model == request.model, inputs.info.sha256)


def _supplied_scales(run: Run, path: Path) -> dict[str, float]:
    scales = calibration.read_cache(path)
    names = [spec.name for spec in run.model.inputs or () if spec.dtype.startswith("float")]
    if names and scales.keys().isdisjoint(names):
        raise UsageError(
            f"The calibration cache {path} is another model's: it has no scale for the input {names[0]}.",
            "Give this model's cache, or give --calibration inputs.",
        )
    return scales


def _precision(run: Run, quantized: bool) -> str:
    request = run.request
    if request.calibration and request.precision not in (None, "int8"):
        raise UsageError(f"--calibration has no use in {request.precision}.", "Use --precision int8.")
    if request.precision:
        return request.precision
    if quantized or request.calibration:
        return "int8"
    return "fp16" if run.device != "gpu" or run.model.precision == "fp16" else "fp32"


def prepare_source(run: Run) -> Source:
    request = run.request
    quantized = run.model.precision == "int8"
    precision, (named, files) = _precision(run, quantized), model_files(run)
    # Under one name, so that a copy of the model finds the same engine in the cache.
    path = "model/model.onnx"
    files[path] = files.pop(named)
    if quantized and (option(request, "qdq") or ("keep" if run.device == "gpu" else "cache")) == "keep":
        if request.calibration:
            raise UsageError("A model with Q/DQ nodes has its own ranges.", "Leave out --calibration.")
        return Source(path, files, "int8", None, "qdq")
    model = request.model
    own_scales: dict[str, float] = {}
    if quantized:
        model, own_scales = _without_qdq(run)
        files = {path: model}
    if precision != "int8":
        return Source(path, files, precision, None, None)
    if request.calibration is None:
        return Source(path, files, precision, own_scales or None, "qdq" if own_scales else "invented")
    if calibration.is_cache(request.calibration):
        return Source(path, files, precision, _supplied_scales(run, request.calibration), "cache")
    return Source(path, files, precision, _measured_scales(run, model) | own_scales, "inputs")
