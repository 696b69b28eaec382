"""A connected board: its agent, what it is, and the lease on it."""

import contextlib
import time
from collections.abc import Iterator
from typing import Self

from ranon.board.client import Agent
from ranon.board.lease import leased
from ranon.records.board import Attachment, BoardSpec
from ranon.records.observer import Observer
from ranon.runtimes.registry import all_runtimes
from ranon.stages.survey import all_sensors, survey_board, whole_probe

_FRESH_FOR_S = 5.0


def _attachment(spec: BoardSpec) -> Attachment:
    special = (runtime.attach(spec) for runtime in all_runtimes())
    return next(filter(None, special), None) or Attachment(spec.address, spec.via, spec.sysroot)


class Connection:
    def __init__(self, name: str, spec: BoardSpec, observer: Observer) -> None:
        self.name, self.spec, self.observer = name, spec, observer
        self.sensors = all_sensors(spec)
        self.agent = Agent(name, spec, _attachment(spec), observer)
        self._token: str | None = None
        try:
            self._survey()
        except BaseException:
            self.close()
            raise

    def refresh(self) -> None:
        """After a wait, or on a connection that is kept, the board's settings may no longer be those first seen."""
        if time.monotonic() - self._surveyed > _FRESH_FOR_S:
            self._survey()

    def _survey(self) -> None:
        self.facts = self.agent.describe(whole_probe(), self.sensors)
        self.report = survey_board(
            self.name, self.spec, self.facts, simulated=self.agent.attachment.simulated
        )
        self._surveyed = time.monotonic()

    @contextlib.contextmanager
    def lease(self, purpose: str) -> Iterator[str]:
        """Yields the token. Nested uses share one lease, so several runs can hold the board throughout."""
        if self._token:
            yield self._token
            return
        with leased(self.agent, purpose) as self._token:
            try:
                yield self._token
            finally:
                self._token = None

    def close(self) -> None:
        self.agent.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
