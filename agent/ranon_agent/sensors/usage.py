"""CPU time and memory, of the whole board and of the sampling process's descendants. `path` says which."""

import contextlib
import os
import time
from typing import Callable, Dict, Iterator, List, Tuple

from ranon_agent import system
from ranon_agent.home import Plain
from ranon_agent.sensors.source import Root, Source

_RESCAN_SHARE, _RESCAN_S = 0.001, 1.0


class _Descendants:
    """Finding them may mean reading all of /proc, so the list is kept for as long as its cost calls for."""

    def __init__(self) -> None:
        self._system = system.cheapest()
        self._pids: List[int] = []
        self._stale_at = 0.0
        self.peak_bytes = 0  # The most that they were seen to hold together.

    def pids(self) -> List[int]:
        began = time.monotonic()
        if began > self._stale_at:
            self._pids = self._system.descendants(os.getpid())
            self._stale_at = began + min(_RESCAN_S, (time.monotonic() - began) / _RESCAN_SHARE)
        return self._pids

    def adopt(self, pids: List[int]) -> None:
        self._pids, self.peak_bytes = pids, 0

    def usage(self) -> List[Tuple[float, int]]:
        found = []
        for pid in self.pids():
            with contextlib.suppress(OSError):
                found.append(self._system.usage(pid))
        self.peak_bytes = max(self.peak_bytes, sum(rss for _, rss in found))
        return found


descendants = _Descendants()


def _job_cpu_s() -> float:
    ended = os.times()
    return ended.children_user + ended.children_system + sum(cpu for cpu, _ in descendants.usage())


def discover(sensor: Plain, root: Root) -> Iterator[Source]:
    board = system.cheapest()
    readers: Dict[str, Callable[[], float]] = {
        "cpu": board.cpu_busy_s,
        "memory": lambda: board.memory()[1],
        "job-cpu": _job_cpu_s,
        "job-memory": lambda: sum(rss for _, rss in descendants.usage()),
    }
    yield Source(sensor["name"], sensor["device"], "", readers[sensor["path"]])
