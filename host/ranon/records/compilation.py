"""What the user asks of a vendor's compiler, and what came of it."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ranon.records.base import Record
from ranon.records.finding import Finding
from ranon.records.placement import Layer, Placement, Verdict
from ranon.records.request import AnyCase, RunRequest


class CompileRequest(RunRequest):
    """A run's options mean the same here, so that `run` and `compile` share their builds."""

    target: Annotated[str, AnyCase]
    tool_prefix: str | None = None  # None takes RANON_TOOL_PREFIX.
    force: bool = False


class CompiledFile(Record):
    path: str
    sha256: str
    size_bytes: int


class Compilation(Record):
    format_version: Literal[1] = Field(1, alias="schema")
    status: Literal["ok", "failed"]
    exit_status: int
    target: str
    compiler: str
    version: str | None = None
    model: str
    device: str | None = None
    precision: str | None = None
    cached: bool
    duration_s: float  # Of the build itself, whenever it was made.
    files: list[CompiledFile] = []  # The first is the one to run.
    commands: list[list[str]] = []
    logs: list[str] = []
    prediction: Verdict | None = None  # What the compiler's report says. Nothing has run yet.
    placement: Placement | None = None
    layers: list[Layer] | None = None
    findings: list[Finding] = []
    facts: dict[str, Any] = {}
