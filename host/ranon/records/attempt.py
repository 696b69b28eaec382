"""One try at work that may be tried again."""

import hashlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Attempt:
    """A board that has seen an attempt stops and refuses the earlier ones at the same work."""

    work: str
    number: int

    @property
    def run_id(self) -> str:
        """Known beforehand, so that a run which was stored just before a crash is found again."""
        return hashlib.sha256(f"{self.work}#{self.number}".encode()).hexdigest()[:12]
