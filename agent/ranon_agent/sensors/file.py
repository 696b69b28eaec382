"""A number or a word in a file of sysfs, procfs or debugfs."""

import math
import os
import re
from typing import Callable, Iterator, Optional

from ranon_agent.home import Plain
from ranon_agent.sensors.source import KeptFile, Root, Source

_FIRST_NUMBER = re.compile(r"\s*(?:(0[xX][0-9a-fA-F]+)|([-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?))")


def _number(text: str, words: Plain) -> float:
    if text.strip() in words:
        return float(words[text.strip()])
    match = _FIRST_NUMBER.match(text)
    if not match:
        raise ValueError(f"it reads {text.strip()[:40]!r}")
    return float(int(match.group(1), 16) if match.group(1) else match.group(2))


def _parser(path: str, pattern: Optional[str], words: Plain) -> Callable[[], float]:
    file, wanted = KeptFile(path), re.compile(pattern, re.MULTILINE) if pattern else None
    known: Optional[bytes] = None
    value = 0.0

    def read() -> float:
        nonlocal known, value
        data = file.data()
        if data != known:  # Most files seldom change, and parsing costs more than reading.
            text = data.decode(errors="replace")
            parts = [match.group(1) or "" for match in wanted.finditer(text)] if wanted else [text]
            if not parts:
                raise ValueError("nothing in it matches the pattern")
            value, known = sum(_number(part, words) for part in parts), data
        return value

    return read


def _reader(sensor: Plain, path: str, factor_path: Optional[str]) -> Callable[[], float]:
    number = _parser(path, sensor["pattern"], sensor["words"])
    factor = _parser(factor_path, None, {}) if factor_path else None
    scale, minimum = sensor["scale"], sensor.get("minimum", -math.inf)

    def read() -> float:
        value: float = number() * scale * factor() if factor else number() * scale
        if not minimum <= value < math.inf:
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
