"""Findings: things worth telling the user, each with a stable code and a fix."""

from dataclasses import dataclass
from typing import Literal

from ranon.records.base import Record

Severity = Literal["error", "warning", "note"]


class Finding(Record):
    code: str
    message: str
    fix: str
    severity: Severity = "warning"


@dataclass(frozen=True)
class FindingKind:
    """One code. Declare each in a module whose name ends in `findings`: the manual's list is made from those."""

    code: str
    severity: Severity
    meaning: str
    fix: str

    def __call__(self, message: str, fix: str | None = None) -> Finding:
        return Finding(code=self.code, message=message, fix=fix or self.fix, severity=self.severity)
