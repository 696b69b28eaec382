"""Keeps a file that went bad on the board from being blamed on the model."""

import contextlib
from collections.abc import Sequence
from pathlib import PurePosixPath

from ranon.board.client import Agent
from ranon.board.jobs import damaged_files, forget_jobs
from ranon.records.errors import LabError, RanonError
from ranon.records.result import Result


class DamagedError(LabError):
    """The run proves nothing, and is not stored."""


def rule_out_damage(agent: Agent, job_ids: Sequence[str], result: Result) -> None:
    """Only hashing finds what a failing disk or a power cut did. That is slow, so only a bad result asks for it."""
    if result.status not in ("failed", "timeout") and result.outputs.status != "mismatch":
        return
    damaged: list[str] = []
    with contextlib.suppress(RanonError):  # Over a broken link the result stands.
        agent.observer.progress(f"Checking the files on {agent.name}")
        if damaged := damaged_files(agent, job_ids):
            forget_jobs(agent, job_ids)
    if damaged:
        raise DamagedError(
            f"The copy of {PurePosixPath(damaged[0]).name} on {agent.name} was damaged, so the run proves nothing.",
            "Run again to send it anew. If this comes back, check the board's disk.",
        )
