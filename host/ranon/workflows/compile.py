"""Drives a vendor's compiler, reads its report as `explain` would, and hands over what it made."""

import contextlib
from pathlib import Path
from typing import Any

from ranon.files.atomic import write_atomically
from ranon.files.document import open_document
from ranon.records.compilation import Compilation, CompiledFile, CompileRequest
from ranon.records.errors import FINE, MODEL_FAULT, UsageError
from ranon.records.explanation import Explanation
from ranon.records.observer import Observer
from ranon.records.request import make_request
from ranon.runtimes.compile_cache import Build, Refused, check_request, compile_cached
from ranon.runtimes.compiling import KnownBoard
from ranon.workflows.compile_findings import COMPILE_FAILED
from ranon.workflows.explain_files import judge_files, read_file


def make_compile_request(
    target: str, *, tool_prefix: str | None = None, force: bool = False, **options: Any
) -> CompileRequest:
    fields = make_request(**options).model_dump()
    request = CompileRequest(**fields, target=target, tool_prefix=tool_prefix, force=force)
    check_request(request)
    return request


def _explained(build: Build) -> list[Explanation]:
    files = []
    for name in build.reports:
        with contextlib.suppress(UsageError):  # Many a tool's log says nothing that a reader knows.
            files.append(read_file(open_document(build.folder / name)))
    return judge_files(files)


def _destinations(request: CompileRequest, made: list[Path], output: Path | None) -> list[Path]:
    output = (output or Path(f"{request.model.stem}-{request.target}")).expanduser().absolute()
    if made[0].suffix and output.suffix.lower() == made[0].suffix.lower() and not output.is_dir():
        places = [output, *(output.parent / path.name for path in made[1:])]
    elif output.exists() and not output.is_dir():
        raise UsageError(f"{output} is a file.", f"Give --output a folder, or a name in {made[0].suffix}.")
    else:
        places = [output / path.name for path in made]
    if any(place.exists() and place.samefile(request.model) for place in places):
        raise UsageError(f"The output would overwrite {request.model}.", "Choose another --output.")
    return places


def _deliver(request: CompileRequest, build: Build, output: Path | None) -> list[CompiledFile]:
    files, places = [], _destinations(request, build.paths, output)
    for path, digest, place in zip(build.paths, build.files.values(), places, strict=True):
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(place, path.read_bytes())
        except OSError as error:
            raise UsageError(
                f"Cannot write {place}: {error.strerror}.", "Choose another --output; the build is cached."
            ) from error
        files.append(CompiledFile(path=str(place), sha256=digest, size_bytes=place.stat().st_size))
    return files


def compile_model(
    request: CompileRequest, output: Path | None, board: KnownBoard | None, observer: Observer
) -> Compilation:
    """A refused model is a failed Compilation. A missing tool or a bad option is raised."""
    try:
        build, refusal = compile_cached(request, board, observer), []
    except Refused as error:
        build, refusal = error.build, [COMPILE_FAILED(error.message, error.fix)]
    explained = _explained(build)
    placed = next((one for one in reversed(explained) if one.placement), None)
    findings = [*refusal, *(finding for one in explained for finding in one.findings), *build.findings]
    return Compilation(
        status="failed" if refusal else "ok",
        exit_status=MODEL_FAULT if refusal else FINE,
        target=request.target,
        compiler=build.compiler,
        version=build.version or next((one.version for one in explained if one.version), None),
        model=request.model.name,
        device=build.device,
        precision=build.precision,
        cached=build.cached,
        duration_s=build.duration_s,
        files=[] if refusal else _deliver(request, build, output),
        commands=build.commands,
        logs=[str(build.folder / name) for name in build.logs],
        prediction=placed.verdict if placed and not refusal else None,
        placement=placed.placement if placed else None,
        layers=placed.layers if placed else None,
        findings=list({(finding.code, finding.message): finding for finding in findings}.values()),
        facts={key: value for one in explained for key, value in one.facts.items()} | build.facts,
    )
