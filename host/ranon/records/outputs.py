"""How a board's outputs compare with the reference."""

from typing import Literal

from ranon.records.base import Record
from ranon.records.finding import Finding

OutputStatus = Literal["match", "mismatch", "unchecked"]


class TensorCheck(Record):
    """One output, at its worst over the inputs."""

    name: str
    status: OutputStatus = "unchecked"
    cosine: float | None = None
    max_abs_error: float | None = None
    relative_error: float | None = None
    top1_agreement: float | None = None  # For class scores: the share of samples with the same best class.
    problem: str | None = None  # The code of the finding that names what is wrong.


class DetectionCheck(Record):
    """A detector's boxes after NMS, summed over the inputs."""

    layout: str
    expected: int
    found: int
    matched: int
    missed: int  # Those that rounding can explain are counted neither here nor as extra.
    extra: int


class Outputs(Record):
    status: OutputStatus = "unchecked"
    reference: str | None = None
    reason: str | None = None  # Why they are unchecked.
    tolerance: float | None = None
    tensors: list[TensorCheck] = []
    detections: DetectionCheck | None = None


class OutputCheck(Record):
    outputs: Outputs
    findings: list[Finding] = []
