"""The files of a simulated board that follow its devices' work.

Run as a program, it keeps them moving until every device is asleep, as a driver does after its last client left.
"""

import json
import math
import os
import threading
import time
from typing import Dict, Optional

from ranon_agent.home import Plain, read_json

TICK_S = 0.02
_LOAD_PERIOD_S = 0.1
_TOTALS = ("awake_time", "busy_time", "events")


def _replace(path: str, text: str) -> None:
    folder, name = os.path.split(path)
    scratch = os.path.join(folder, f".{name}.{os.getpid()}.{threading.get_ident()}")
    with open(scratch, "w") as file:
        file.write(text)
    os.replace(scratch, path)


class Meter:
    """One device. Its totals are kept on disk, so that they only grow from one run to the next."""

    def __init__(self, sysroot: str, device: Plain) -> None:
        self._sysroot, self._device = sysroot, device
        self._path = os.path.join(sysroot, f".{device['name']}.json")
        saved = read_json(self._path) or {}
        self._totals: Dict[str, float] = {kind: saved.get(kind, 0.0) for kind in _TOTALS}
        self._counted_to: float = saved.get("counted_to", 0.0)
        self._sleeps_at: float = saved.get("sleeps_at", 0.0)
        now = time.monotonic()
        if self._counted_to > now:  # The clock began again at a reboot.
            self._counted_to = self._sleeps_at = 0.0
        self.unattended_s = now - self._counted_to
        self.left_awake = bool(saved.get("awake"))
        self._working = False
        self._load, self._load_since, self._busy_before = 0.0, now, self._totals["busy_time"]
        self._shown: Dict[str, str] = {}
        self._lock = threading.Lock()

    def _advance(self) -> float:
        now = time.monotonic()
        awake_until = now if self._working else min(now, self._sleeps_at)
        self._totals["awake_time"] += max(0.0, awake_until - self._counted_to)
        self._totals["busy_time"] += now - self._counted_to if self._working else 0.0
        self._counted_to = now
        return now

    def begin(self) -> None:
        with self._lock:
            wakes = self._advance() >= self._sleeps_at and self._device["sleeps_after_s"]
            self._working = True
        if wakes:
            self.publish()  # The process may die before the next tick.

    def end(self) -> None:
        with self._lock:
            self._sleeps_at = self._advance() + self._device["sleeps_after_s"]
            self._working = False
            self._totals["events"] += 1

    def _reading(self, counter: Plain, awake: bool) -> object:
        if counter["kind"] == "awake":
            return counter["levels"][awake]
        value = self._load if counter["kind"] == "load" else self._totals[counter["kind"]]
        return math.ceil(value * counter["scale"])

    def publish(self) -> bool:
        """Brings the files up to date. True while the device is awake."""
        with self._lock:
            now = self._advance()
            if self._working:
                self._sleeps_at = now + self._device["sleeps_after_s"]
            awake = self._working or now < self._sleeps_at
            if now - self._load_since >= _LOAD_PERIOD_S:
                self._load = min(
                    1.0, (self._totals["busy_time"] - self._busy_before) / (now - self._load_since)
                )
                self._load_since, self._busy_before = now, self._totals["busy_time"]
            times = {"counted_to": now, "sleeps_at": self._sleeps_at, "awake": awake or self._load > 0}
            texts = {self._path: json.dumps({**self._totals, **times})}
            for counter in self._device["counters"]:
                reading = str(self._reading(counter, awake))
                texts[self._sysroot + counter["path"]] = counter["template"].replace("{}", reading)
            for path, text in texts.items():
                if self._shown.get(path) != text:
                    _replace(path, text)
            self._shown = texts
            return awake


def load_meters(board: Optional[Plain] = None) -> Dict[str, Meter]:
    described: Plain = board or read_json("board.json")
    return {device["name"]: Meter(described["sysroot"], device) for device in described["devices"]}


def main() -> None:
    for meter in load_meters().values():
        while meter.publish():
            time.sleep(TICK_S)
