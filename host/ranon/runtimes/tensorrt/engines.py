"""Gets an engine on to the board: by building it there, or by asking a ready one what it takes."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

from ranon.files.digests import digest_of, file_sha256
from ranon.files.document import open_document
from ranon.graphs.onnx_file import inspect_onnx
from ranon.graphs.shapes import fits, fixed_shape
from ranon.records.errors import UsageError
from ranon.records.evidence import JobEvidence
from ranon.records.job import Blob, Job
from ranon.records.model import Tensors, TensorSpec
from ranon.runtimes.base import Run
from ranon.runtimes.harness import plugin_files
from ranon.runtimes.tensorrt import bindings, calibration, exports, findings, flags
from ranon.runtimes.tensorrt.engine_file import bare_engine
from ranon.runtimes.tensorrt.flags import Trtexec
from ranon.runtimes.tensorrt.logs import condensed, parse_log
from ranon.runtimes.tensorrt.prepare import operators, prepare_source

BUILD, INSPECT = "build", "inspect"
_WANTED_BYTES = re.compile(r"Expected: (\d+) bytes")
_TYPE_OF_SIZE = {1: "int8", 2: "float16"}


@dataclass
class Engine:
    content: Path | Blob
    shapes: dict[str, list[int]] = field(default_factory=dict)  # Of the inputs that have free dimensions.
    samples: list[Tensors] = field(default_factory=list)  # By the engine's names and in its types.
    outputs: list[str] = field(default_factory=list)


def _cache_key(run: Run, tool: Trtexec, job: Job) -> str:
    """An engine belongs to the chip and the libraries that made it, too."""
    digests = {name: file_sha256(x) if isinstance(x, Path) else digest_of(x) for name, x in job.files.items()}
    board = [run.report.board.details.get(key) for key in ("module_id", "chip", "l4t")]
    steps = [step.argv for step in job.steps]
    return digest_of("tensorrt", tool.version, steps, digests, board, run.spec.env, run.spec.setup)


def _submit_cached(run: Run, tool: Trtexec, job: Job) -> JobEvidence:
    job.files.update(plugin_files(run))
    job.cache_key = _cache_key(run, tool, job)
    return run.submit(job)


def _note_operators(run: Run, model: Path, mentions: str) -> None:
    run.evidence.notes["operators"] = {name: op for name, op in operators(model).items() if name in mentions}


def _free_shapes(specs: list[TensorSpec], sample: Tensors) -> dict[str, list[int]]:
    """trtexec refuses --shapes for a model whose shapes are all fixed."""
    return {spec.name: list(sample[spec.name].shape) for spec in specs if fixed_shape(spec) is None}


def _feed(
    run: Run, engine: Engine, samples: list[Tensors], names: dict[str, str], types: dict[str, str]
) -> None:
    """`names` gives the engine's name for each input."""
    if bindings.formats_are_plain(run.request, "inputIOFormats"):
        engine.samples = [
            {names[name]: x.astype(types.get(names[name], x.dtype)) for name, x in sample.items()}
            for sample in samples
        ]


def build_engine(run: Run, tool: Trtexec) -> Engine | None:
    source, inputs, specs = prepare_source(run), run.inputs(), run.model.inputs or []
    notes = run.evidence.notes
    notes["int8_ranges"] = source.ranges
    shapes = _free_shapes(specs, inputs.samples[0])
    step = tool.step(BUILD, tool.build(source.path, source.precision, calibrated=bool(source.scales)), shapes)
    job = Job(BUILD, [step], dict(source.files), fetch=[flags.LAYERS], keep=[flags.ENGINE])
    if source.scales:
        job.files[flags.CALIBRATION] = calibration.write_cache(source.scales, tool.version)
    run.observer.progress("Building the engine")
    built = _submit_cached(run, tool, job)
    _note_operators(run, run.request.model, built.log(BUILD))
    if (blob := built.blob(flags.ENGINE)) is None:
        return None
    engine = Engine(blob, shapes, outputs=[spec.name for spec in run.model.outputs or ()])
    plain = bindings.formats_are_plain(run.request, "inputIOFormats")
    types = bindings.built_types(run.request, specs, tool.version) if plain else {}
    _feed(run, engine, inputs.samples, {spec.name: spec.name for spec in specs}, types)
    return engine


def _types_by_size(run: Run, tool: Trtexec, engine: Engine, inputs: dict[str, list[int]]) -> dict[str, str]:
    """8.5 does not print an input's type, but says how many bytes it wanted when given too few."""
    steps = [
        tool.step(
            f"size-{index}", [*tool.load(), *flags.by_name("loadInputs", {name: "empty"})], engine.shapes
        )
        for index, name in enumerate(inputs)
    ]
    steps = [step.model_copy(update={"optional": True}) for step in steps]
    job = _submit_cached(run, tool, Job("sizes", steps, {flags.ENGINE: engine.content, "empty": b""}))
    sizes = (
        (name, _WANTED_BYTES.search(job.log(step.name))) for name, step in zip(inputs, steps, strict=True)
    )
    widths = {name: int(size[1]) // max(math.prod(inputs[name]), 1) for name, size in sizes if size}
    return {name: _TYPE_OF_SIZE[width] for name, width in widths.items() if width in _TYPE_OF_SIZE}


def _input_types(
    run: Run, tool: Trtexec, engine: Engine, job: JobEvidence, inputs: dict[str, list[int]]
) -> dict[str, str]:
    info = exports.load_layer_info(job.text(flags.LAYERS))
    types = {**(exports.tensor_types(info) if info else {}), **bindings.dumped_types(job.log(INSPECT))}
    if told := flags.option(run.request, "input_type"):
        return dict.fromkeys(inputs, told)
    if tool.version[:2] == (8, 5) and inputs.keys() - types.keys():
        return _types_by_size(run, tool, engine, inputs) | types
    return types


def _paired(
    theirs: list[TensorSpec], inputs: dict[str, list[int]], model: str
) -> tuple[list[TensorSpec], dict[str, str]]:
    """The reference's inputs in the engine's shapes, and the engine's name for each."""
    if len(theirs) != len(inputs):
        raise UsageError(
            f"{model} takes {', '.join(inputs)}, but the reference takes {', '.join(x.name for x in theirs)}.",
            "Give the model that the engine was built from.",
        )
    same = {spec.name for spec in theirs} == inputs.keys()
    names = {spec.name: spec.name if same else ours for spec, ours in zip(theirs, inputs, strict=True)}
    specs = []
    for spec in theirs:
        shape, other = inputs[names[spec.name]], spec.shape or []
        shape = [1, *shape] if len(other) == len(shape) + 1 else shape  # An implicit batch.
        if not fits(tuple(shape), spec):
            raise UsageError(
                f"{model} takes {names[spec.name]} of shape {shape}, but the reference takes {other}.",
                "Give the model that the engine was built from, and --shape for a dynamic engine.",
            )
        specs.append(spec.model_copy(update={"shape": shape}))
    return specs, names


def _note_build_log(run: Run) -> None:
    if path := run.request.build_log:
        text = condensed(open_document(path).text)
        build = parse_log(text).build
        if build.dla_list is None and build.engine is None:
            run.evidence.findings.append(
                findings.BUILD_LOG_MISMATCH(f"{path.name} does not say where layers went.")
            )
        else:
            run.evidence.notes["build_log"] = text


def adopt_engine(run: Run, tool: Trtexec) -> Engine | None:
    request = run.request
    if request.calibration:
        raise UsageError(
            f"{run.model.name} is already built, so --calibration has no use.", "Give the ONNX model."
        )
    _note_build_log(run)
    theirs = inspect_onnx(request.reference).inputs or [] if request.reference else None
    free = request.shapes or run.model.details.get("shapes", {})
    engine = Engine(
        bare_engine(request.model, run.model), {name: list(shape) for name, shape in free.items()}
    )
    listing = [f"--exportLayerInfo={flags.LAYERS}"] if tool.version >= (8, 2) else tool.profile()
    step = tool.step(
        INSPECT, [*tool.load(), *listing, *["--dumpRawBindingsToFile"] * tool.dumps_raw], engine.shapes
    )
    job = _submit_cached(
        run, tool, Job(INSPECT, [step], {flags.ENGINE: engine.content}, [flags.LAYERS, flags.PROFILE])
    )
    if job.status != "ok":
        return None
    if request.reference:
        _note_operators(run, request.reference, job.text(flags.LAYERS) + job.text(flags.PROFILE))
    report = parse_log(job.log(INSPECT)).report
    engine.outputs = list(report.outputs)
    shapes = report.inputs or engine.shapes
    if theirs and not report.inputs:  # TensorRT 7 does not print its bindings.
        shapes = {name: list(values.shape) for name, values in run.inputs().samples[0].items()}
    if not shapes:
        if request.inputs or request.expected or request.reference_device:
            raise UsageError(
                f"This trtexec does not say what inputs {run.model.name} takes.",
                "Give --reference or --shape.",
            )
        return engine
    types = _input_types(run, tool, engine, job, shapes)
    if theirs:
        specs, names = _paired(theirs, shapes, run.model.name)
        types = {names[k]: v for k, v in bindings.built_types(request, theirs, tool.version).items()} | types
    else:
        specs = [
            TensorSpec(name=name, dtype=types.get(name, "float32"), shape=[*x]) for name, x in shapes.items()
        ]
        names = {name: name for name in shapes}
    _feed(run, engine, run.inputs(specs).samples, names, types)
    return engine
