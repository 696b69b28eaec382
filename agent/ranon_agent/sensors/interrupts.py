"""Interrupts so far, over all CPUs, on the lines of /proc/interrupts that match `pattern`."""

import re
from typing import Iterator

from ranon_agent.home import Plain
from ranon_agent.sensors.source import KeptFile, Root, Source


def discover(sensor: Plain, root: Root) -> Iterator[Source]:
    path = sensor["path"] or "/proc/interrupts"
    file, wanted = KeptFile(root.real(path)), re.compile(sensor["pattern"])

    def read() -> float:
        heading, *lines = file.text().splitlines() or [""]
        rows = [line.split()[1:] for line in lines if wanted.search(line)]
        if not rows:
            raise ValueError("its interrupt line is gone")
        # The columns after the CPUs' hold numbers too.
        return float(sum(int(cell) for row in rows for cell in row[: len(heading.split())] if cell.isdigit()))

    try:
        read()
    except (OSError, ValueError):
        return
    yield Source(sensor["name"], sensor["device"], path, read)
