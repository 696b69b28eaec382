"""Stored runs: a folder each, with the result, the evidence and the files that came back from the board.

A run is gathered in a draft folder and appears by one rename, so it is stored whole or not at all, and once.
"""

import contextlib
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from ranon.files.atomic import write_atomically
from ranon.files.home import data_folder
from ranon.records.base import Record
from ranon.records.errors import UsageError
from ranon.records.evidence import FORMAT_VERSION, Evidence
from ranon.records.finding import Finding
from ranon.records.result import Result

R = TypeVar("R", bound=Record)
RESULT_FILE, EVIDENCE_FILE = "result.json", "evidence.json"


def new_run_id() -> str:
    return secrets.token_hex(6)


def job_folder(run_folder: Path, job_name: str) -> Path:
    return run_folder / "jobs" / Path(job_name).name


@contextlib.contextmanager
def draft() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(dir=data_folder("drafts")))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def is_stored(run_id: str) -> bool:
    return (data_folder("runs") / run_id).is_dir()


def save_run(folder: Path, evidence: Evidence, result: Result) -> None:
    """Moves a draft into the store. It is on the disk when this returns, since the board's copy goes next."""
    write_atomically(folder / EVIDENCE_FILE, evidence.model_dump_json(indent=1))
    write_atomically(folder / RESULT_FILE, result.model_dump_json(indent=1))
    for path in folder.rglob("*"):
        _sync(path)
    try:
        folder.rename(data_folder("runs") / result.id)
    except OSError:
        if not is_stored(result.id):
            raise
    _sync(data_folder("runs"))


def add_finding(result: Result, finding: Finding) -> None:
    """For what shows only beside other runs. It joins the evidence too, so that judging again keeps it."""
    folder = data_folder("runs") / result.id
    evidence = load_evidence(folder)
    evidence.findings.append(finding)
    result.findings.append(finding)
    write_atomically(folder / EVIDENCE_FILE, evidence.model_dump_json(indent=1), durable=True)
    write_atomically(folder / RESULT_FILE, result.model_dump_json(indent=1), durable=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _load(path: Path, record: type[R]) -> R:
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.get("schema", 0) > FORMAT_VERSION:
            raise UsageError(f"{path} was written by a later release of ranon.", "Upgrade ranon to open it.")
        return record.model_validate(content)
    except (OSError, ValueError, TypeError) as error:
        why = "it is not a stored run" if isinstance(error, ValidationError) else str(error)
        raise UsageError(f"{path} cannot be read: {why}.", "Restore it, or delete its folder.") from error


def load_result(folder: Path) -> Result:
    return _load(folder / RESULT_FILE, Result)


def load_evidence(folder: Path) -> Evidence:
    evidence = _load(folder / EVIDENCE_FILE, Evidence)
    for job in evidence.jobs:
        job.folder = job_folder(folder, job.name)
    return evidence


def list_results() -> tuple[list[Result], list[UsageError]]:
    """Newest first, and what is wrong with those that do not open."""
    results, damaged = [], []
    for folder in filter(Path.is_dir, data_folder("runs").iterdir()):
        try:
            results.append(load_result(folder))
        except UsageError as error:
            damaged.append(error)
    return sorted(results, key=lambda result: result.created, reverse=True), damaged


def find_run(name: str) -> Path:
    """The folder of a run named by its id, a unique prefix of it, or `last`."""
    runs, word = data_folder("runs"), name.strip().lower()
    if word == "last":
        ids = [result.id for result in list_results()[0][:1]]
    else:
        ids = sorted(run_id for run_id in os.listdir(runs) if word and run_id.startswith(word))
    if len(ids) > 1:
        raise UsageError(f"Several runs begin with {name}: {', '.join(ids[:5])}.", "Give more of the id.")
    if not ids:
        raise UsageError(f"There is no stored run {name}.", "`ranon runs list` shows those there are.")
    return runs / ids[0]
