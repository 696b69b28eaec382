"""Interrupts so far, over all CPUs, on the lines of /proc/interrupts that match `pattern`.

Where the name has `{label}`, each different text of the pattern's first group is a reading of its own.
"""

import functools
import re
from typing import Dict, Iterator

from ranon_agent.home import Plain
from ranon_agent.sensors.source import KeptFile, Root, Source


def discover(sensor: Plain, root: Root) -> Iterator[Source]:
    path = sensor["path"] or "/proc/interrupts"
    wanted, labelled = re.compile(sensor["pattern"]), "{label}" in sensor["name"]

    def counts(file: KeptFile) -> Dict[str, float]:
        heading, *lines = file.text().splitlines() or [""]
        cpu_count = len(heading.split())
        totals: Dict[str, float] = {}
        for match in filter(None, map(wanted.search, lines)):
            # The columns after the CPUs' hold numbers too.
            cells = match.string.split()[1 : 1 + cpu_count]
            label = match.group(1) if labelled else ""
            totals[label] = totals.get(label, 0.0) + sum(int(cell) for cell in cells if cell.isdigit())
        return totals

    def read(file: KeptFile, label: str) -> float:
        count = counts(file).get(label)
        if count is None:
            raise ValueError("its interrupt line is gone")
        return count

    try:
        labels = sorted(counts(KeptFile(root.real(path))))
    except OSError:
        return
    for label in labels:
        name, device = (sensor[key].format(label=label) for key in ("name", "device"))
        yield Source(name, device, path, functools.partial(read, KeptFile(root.real(path)), label))
