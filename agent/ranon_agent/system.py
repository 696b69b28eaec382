"""Processes, CPU time and memory: from psutil where the board has it, else from /proc.

Readings taken many times a second come from /proc wherever there is one, at a third of psutil's cost.
"""

import contextlib
import functools
import os
import re
from typing import Any, Dict, Iterator, List, Tuple, Union

from ranon_agent.sensors.source import KeptFile

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_MEMORY_FIELD = re.compile(rb"^(MemTotal|MemFree|MemAvailable|Cached): +(\d+)", re.MULTILINE)


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


class FromProc:
    def __init__(self) -> None:
        self._stat, self._meminfo = KeptFile("/proc/stat"), KeptFile("/proc/meminfo")

    def cpu_busy_s(self) -> float:
        """Summed over the cores."""
        user, nice, kernel, _idle, _iowait, irq, softirq = map(int, self._stat.data(1).split(None, 8)[1:8])
        return (user + nice + kernel + irq + softirq) / _TICKS_PER_S

    def memory(self) -> Tuple[int, int]:
        """Total and available bytes."""
        fields = dict(_MEMORY_FIELD.findall(self._meminfo.data(1), 0, 256))
        # Kernels before 3.14 make no estimate of their own.
        available = fields.get(b"MemAvailable") or int(fields[b"MemFree"]) + int(fields[b"Cached"])
        return int(fields[b"MemTotal"]) * 1024, int(available) * 1024

    def _status(self, pid: int) -> List[bytes]:
        return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()

    def _pids(self) -> Iterator[int]:
        return (int(name) for name in os.listdir("/proc") if name.isdigit())

    def _children(self, pid: int) -> List[int]:
        found: List[int] = []
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with contextlib.suppress(OSError):
                    found.extend(map(int, _read(f"/proc/{pid}/task/{thread}/children").split()))
        return found

    def descendants(self, pid: int) -> List[int]:
        if not os.path.exists(f"/proc/{pid}/task/{pid}/children"):  # Not every kernel is built to list them.
            return self._descendants_by_scan(pid)
        found = self._children(pid)
        for child in found:
            found.extend(self._children(child))
        return list(dict.fromkeys(found))

    def _descendants_by_scan(self, pid: int) -> List[int]:
        children: Dict[int, List[int]] = {}
        for other in self._pids():
            with contextlib.suppress(OSError, IndexError):
                children.setdefault(int(self._status(other)[1]), []).append(other)
        found = list(children.get(pid, []))
        for child in found:
            found.extend(children.pop(child, []))
        return found

    def usage(self, pid: int) -> Tuple[float, int]:
        """CPU seconds, with those of children it has waited for, and resident bytes. OSError once it is gone."""
        status = self._status(pid)
        if not status:
            raise ProcessLookupError(pid)
        return sum(map(int, status[11:15])) / _TICKS_PER_S, int(status[21]) * _PAGE_BYTES

    def with_variable(self, name: str, value: str) -> List[int]:
        wanted, found = os.fsencode(f"{name}={value}"), []
        for pid in self._pids():
            with contextlib.suppress(OSError):
                if wanted in _read(f"/proc/{pid}/environ").split(b"\0"):
                    found.append(pid)
        return found


class FromPsutil:
    def __init__(self) -> None:
        import psutil

        self._psutil: Any = psutil

    def cpu_busy_s(self) -> float:
        times = self._psutil.cpu_times()
        return float(sum(getattr(times, kind, 0.0) for kind in ("user", "nice", "system", "irq", "softirq")))

    def memory(self) -> Tuple[int, int]:
        memory = self._psutil.virtual_memory()
        return memory.total, memory.available

    def descendants(self, pid: int) -> List[int]:
        return [child.pid for child in self._psutil.Process(pid).children(recursive=True)]

    def usage(self, pid: int) -> Tuple[float, int]:
        try:
            process = self._psutil.Process(pid)
            return sum(process.cpu_times()[:4]), process.memory_info().rss
        except self._psutil.Error as error:
            raise ProcessLookupError(pid) from error

    def with_variable(self, name: str, value: str) -> List[int]:
        found = []
        for process in self._psutil.process_iter():
            with contextlib.suppress(self._psutil.Error, OSError):
                if process.environ().get(name) == value:
                    found.append(process.pid)
        return found


@functools.lru_cache(maxsize=None)
def best() -> Union[FromPsutil, FromProc]:
    try:
        return FromPsutil()
    except ImportError:
        return FromProc()


def cheapest() -> Union[FromPsutil, FromProc]:
    """For one thread, since it keeps files open."""
    return FromProc() if os.access("/proc/stat", os.R_OK) else best()
