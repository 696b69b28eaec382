"""CPU time and memory, of the whole board and of the sampling process's descendants. `path` says which."""

import contextlib
import os
import time
from typing import Callable, Dict, Iterator, List, Tuple

from ranon_agent import system
from ranon_agent.home import Plain
from ranon_agent.sensors.source import Root, Source

_RESCAN_S = 1.0


class _Descendants:
    """Finding them means reading all of /proc, so the list is kept for a while."""

    def __init__(self) -> None:
        self._pids: List[int] = []
        self._scanned = 0.0

    def pids(self) -> List[int]:
        if time.monotonic() - self._scanned > _RESCAN_S:
            self.adopt(system.best().descendants(os.getpid()))
        return self._pids

    def adopt(self, pids: List[int]) -> None:
        self._pids, self._scanned = pids, time.monotonic()

    def usage(self) -> List[Tuple[float, int]]:
        found = []
        for pid in self.pids():
            with contextlib.suppress(OSError):
                found.append(system.best().usage(pid))
        return found


descendants = _Descendants()


def _job_cpu_s() -> float:
    ended = os.times()
    return ended.children_user + ended.children_system + sum(cpu for cpu, _ in descendants.usage())


_READERS: Dict[str, Callable[[], float]] = {
    "cpu": lambda: system.best().cpu_busy_s(),
    "memory": lambda: system.best().memory()[1],
    "job-cpu": _job_cpu_s,
    "job-memory": lambda: sum(rss for _, rss in descendants.usage()),
}


def discover(sensor: Plain, root: Root) -> Iterator[Source]:
    yield Source(sensor["name"], sensor["device"], "", _READERS[sensor["path"]])
