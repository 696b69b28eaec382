"""Mistakes in a user's own sensors, found on the host before any board is asked."""

import pkgutil
import re
import string
from collections.abc import Iterable, Iterator, Sequence

import ranon_agent.sensors
from ranon.records.base import nearest
from ranon.records.errors import UsageError
from ranon.records.sensor import Channel, Sensor

_USAGE_PATHS = ["cpu", "memory"]


def _sources() -> list[str]:
    modules = pkgutil.iter_modules(ranon_agent.sensors.__path__)
    return [module.name for module in modules if module.name != "source"]


def _groups(sensor: Sensor, key: str) -> int:
    try:
        return re.compile(getattr(sensor, key) or "").groups
    except re.error as error:
        raise UsageError(f"The sensor {sensor.name} has a bad {key}: {error}.") from None


def _check_template(sensor: Sensor, key: str, known: Sequence[str]) -> None:
    fix = f"It may use {', '.join(f'{{{field}}}' for field in known) or 'none'}: a number stands for a * of the path."
    try:
        parts = list(string.Formatter().parse(getattr(sensor, key) or ""))
    except ValueError:
        raise UsageError(f"The {key} of the sensor {sensor.name} has an unmatched brace.", fix) from None
    for _, field, form, conversion in parts:
        if field is not None and (field not in known or form or conversion):
            raise UsageError(f"The {key} of the sensor {sensor.name} has an unknown field {{{field}}}.", fix)


def _check_source(sensor: Sensor) -> None:
    if sensor.source not in _sources():
        raise UsageError(
            f"The sensor {sensor.name} has an unknown source {sensor.source}.",
            nearest(sensor.source, _sources()),
        )
    if sensor.source == "usage":
        if sensor.path not in _USAGE_PATHS:
            raise UsageError(f"The sensor {sensor.name} has a bad path.", nearest(sensor.path, _USAGE_PATHS))
    elif not sensor.path.startswith("/") and (sensor.path or sensor.source != "interrupts"):
        raise UsageError(f"The sensor {sensor.name} needs a path that begins with /.")
    if sensor.source == "interrupts" and not sensor.pattern:
        raise UsageError(f"The sensor {sensor.name} needs a pattern, to pick its interrupt lines.")


def check_sensor(sensor: Sensor) -> None:
    if not sensor.name.strip():
        raise UsageError("A sensor has an empty name.")
    _groups(sensor, "label_pattern")
    groups = _groups(sensor, "pattern")
    _check_source(sensor)
    if sensor.source == "file" and sensor.pattern and not groups:
        raise UsageError(
            f"The pattern of the sensor {sensor.name} has no group.",
            r"Put the number in brackets: busy (\d+)",
        )
    stars = [str(index) for index in range(sensor.path.count("*"))] if sensor.source == "file" else []
    label = ["label"] if sensor.source == "file" or (sensor.source == "interrupts" and groups) else []
    for key in ("name", "device"):
        _check_template(sensor, key, [*stars, *label])
    for key in ("label_file", "factor_file"):
        _check_template(sensor, key, stars)
    if sensor.scale == 0:
        raise UsageError(f"The sensor {sensor.name} has a scale of 0, so it would always read 0.")


def channels_of(sensor: Sensor, channels: Iterable[Channel]) -> list[Channel]:
    """Those whose names fit the sensor's."""
    literals = (
        re.escape(text) + (".*" if field else "")
        for text, field, _, _ in string.Formatter().parse(sensor.name)
    )
    name = re.compile("".join(literals) + r"(\.\d+)?")
    return [one for one in channels if one.quantity == sensor.quantity and name.fullmatch(one.name)]


def sensors_not_found(sensors: Iterable[Sensor], channels: Sequence[Channel]) -> Iterator[str]:
    """A sentence for each."""
    for sensor in sensors:
        if not channels_of(sensor, channels):
            yield f"The sensor {sensor.name} finds nothing at {sensor.path or '/proc/interrupts'}."
