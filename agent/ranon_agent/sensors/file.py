"""A number or a word in a file of sysfs, procfs or debugfs."""

import os
import re
from typing import Callable, Iterator, Optional

from ranon_agent.home import Plain
from ranon_agent.sensors.source import KeptFile, Root, Source

_FIRST_NUMBER = re.compile(r"\s*(-?\d+(?:\.\d+)?)")


def _reader(sensor: Plain, path: str, factor_path: Optional[str]) -> Callable[[], float]:
    file, factor = KeptFile(path), KeptFile(factor_path) if factor_path else None
    pattern = re.compile(sensor["pattern"], re.MULTILINE) if sensor["pattern"] else None
    words, scale, minimum = sensor["words"], sensor["scale"], sensor.get("minimum")

    def number(text: str) -> float:
        if words and text.strip() in words:
            return float(words[text.strip()])
        match = _FIRST_NUMBER.match(text)
        if not match:
            raise ValueError(f"it reads {text.strip()[:40]!r}")
        return float(match.group(1))

    def read() -> float:
        text = file.text()
        parts = [match.group(1) for match in pattern.finditer(text)] if pattern else [text]
        if not parts:
            raise ValueError("nothing in it matches the pattern")
        value: float = sum(map(number, parts)) * scale * (number(factor.text()) if factor else 1.0)
        if minimum is not None and value < minimum:
            raise ValueError("the sensor is off")
        return value

    return read


def _label(path: str) -> str:
    try:
        return KeptFile(path).text().strip("\0 \n")
    except OSError:
        return ""


def discover(sensor: Plain, root: Root) -> Iterator[Source]:
    for path, stars in root.find(sensor["path"]):
        folder = os.path.dirname(root.real(path))
        label = (
            _label(os.path.join(folder, sensor["label_file"].format(*stars))) if sensor["label_file"] else ""
        )
        if sensor["label_pattern"] and not re.search(sensor["label_pattern"], label):
            continue
        name, device = (
            sensor[key].format(*stars, label=label or "".join(stars)) for key in ("name", "device")
        )
        factor = os.path.join(folder, sensor["factor_file"].format(*stars)) if sensor["factor_file"] else None
        yield Source(name, device, path, _reader(sensor, root.real(path), factor))
