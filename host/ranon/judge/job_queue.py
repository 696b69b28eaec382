"""Tells a hung device from a busy one, by its driver's counts of jobs given and jobs finished."""

from ranon.records.units import counted

# Longer than any one job, and shorter than the 5 s after which a driver gives up on it.
_PATIENCE_S = 3.0
_MOST_AT_ONCE = 4  # One job on each core.


class JobQueue:
    """Jobs that were lost before the first reading do not count."""

    def __init__(self) -> None:
        self._first: tuple[float, float] | None = None
        self._last = (0.0, 0.0)
        self._least_open = 0.0
        self._waiting_since: float | None = None
        self._waited_s = 0.0

    @property
    def _open(self) -> float:
        return self._last[0] - self._last[1] - self._least_open

    def add(self, time: float, scheduled: float, finished: float) -> None:
        if self._first is None or scheduled < self._last[0] or finished < self._last[1]:
            self._first, self._least_open = (scheduled, finished), max(0.0, scheduled - finished)
        has_progressed, self._last = finished != self._last[1], (scheduled, finished)
        self._least_open = max(0.0, min(self._least_open, scheduled - finished))
        if self._open <= 0:
            self._waiting_since = None
        elif has_progressed or self._waiting_since is None:
            self._waiting_since = time
        self._waited_s = 0.0 if self._waiting_since is None else time - self._waiting_since

    def hang(self, *, command_ended: bool) -> str | None:
        """What shows it, as a clause. A program that has ended has no job under way."""
        if self._first is None or self._open <= 0:
            return None
        given, finished = (round(last - first) for last, first in zip(self._last, self._first, strict=True))
        if self._waited_s >= _PATIENCE_S or self._open > _MOST_AT_ONCE or (command_ended and not finished):
            return f"it was given {counted(given, 'job')} and finished {finished}"
        return None
