"""Finishes runs whose host lost the link, from the jobs that they left on the board."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

from pydantic import ValidationError

from ranon import pipeline
from ranon.board.jobs import await_job, forget_jobs, job_notes
from ranon.records.errors import RanonError
from ranon.records.evidence import FORMAT_VERSION, Evidence
from ranon.records.model import Inputs
from ranon.records.result import Result
from ranon.stages.connection import Connection
from ranon.stages.model import inputs_for
from ranon.store.runs import draft, is_stored, job_folder, store_id


def left_on(board: Connection) -> list[tuple[Evidence, list[str]]]:
    """Each run of this board that has jobs there: its evidence before they ran, and their ids."""
    notes, runs = job_notes(board.agent), defaultdict(list)
    for job_id in sorted(notes):
        runs[job_id.partition(".")[0]].append(job_id)
    found = []
    for run_id, job_ids in runs.items():
        with contextlib.suppress(ValidationError):  # A trial's jobs carry no note.
            evidence = Evidence.model_validate_json(notes[job_ids[-1]])
            ours = evidence.resource == board.agent.attachment.resource and evidence.id == run_id
            if ours and evidence.format_version <= FORMAT_VERSION:
                found.append((evidence, job_ids))
    return sorted(found, key=lambda pair: pair[0].created)


def _same_inputs(evidence: Evidence) -> Inputs | None:
    if evidence.inputs:
        with contextlib.suppress(RanonError):
            inputs = inputs_for(evidence.request, evidence.inputs.tensors)
            return inputs if inputs.info.sha256 == evidence.inputs.sha256 else None
    return None


def _finish(board: Connection, evidence: Evidence, job_ids: list[str]) -> Result | None:
    with draft() as folder:
        for job_id in job_ids:
            name = job_id.rpartition(".")[2]
            evidence.jobs.append(await_job(board.agent, job_id, name, job_folder(folder, name)))
        if evidence.measurement or evidence.jobs[-1].status not in ("ok", "lost"):
            return pipeline.finish(board, evidence, folder, _same_inputs(evidence))
    why = evidence.jobs[-1].error or "its host left before the measurement began"
    board.observer.notice(f"Run {evidence.id} of {evidence.model.name} has no result: {why}. Run it again.")
    return None


def collect(board: Connection) -> Iterator[Result]:
    """Each result once. Another host's runs are copied, and stay on the board for that host."""
    if not left_on(board):
        return
    # With the lease in hand, no job is running and no live host is about to store one of these.
    with board.lease("collecting results"):
        for evidence, job_ids in left_on(board):
            result = None if is_stored(evidence.id) else _finish(board, evidence, job_ids)
            if evidence.origin == store_id():
                forget_jobs(board.agent, job_ids)
            if result:
                yield result
