"""Reads sensors at an interval, and at once on request."""

import importlib
import threading
import time
from typing import Any, Callable, Dict, List, Optional, Union

from ranon_agent.home import Plain
from ranon_agent.sensors.source import Root, Source

# A reading: None where it failed, and False where a slow sensor has nothing new.
Value = Union[float, bool, None]
_SLOW_READ_S = 0.005
_SLOW_READS_IN_A_ROW = 2


class _Channel:
    def __init__(self, source: Source, sensor: Plain) -> None:
        self.source, self.sensor = source, sensor
        self.error = ""
        self.latest: Optional[float] = None
        self.fresh = False
        self.apart = False  # It has a thread of its own.
        self._slow_reads = 0

    def read(self) -> None:
        began = time.monotonic()
        try:
            self.latest = self.source.read()
        except (OSError, ValueError) as error:
            self.latest, self.error = None, getattr(error, "strerror", None) or str(error)
        self.fresh = True
        self._slow_reads = self._slow_reads + 1 if time.monotonic() - began > _SLOW_READ_S else 0

    def take(self) -> Value:
        fresh, self.fresh = self.fresh, False
        return self.latest if fresh else False

    @property
    def is_slow(self) -> bool:
        return self._slow_reads >= _SLOW_READS_IN_A_ROW or self.sensor["min_interval_s"] > 0


def _discover(sampling: Plain) -> Dict[str, _Channel]:
    root = Root(sampling["sysroot"])
    channels: Dict[str, _Channel] = {}
    for sensor in sampling["sensors"]:
        kind: Any = importlib.import_module("ranon_agent.sensors." + sensor["source"])
        earlier = set(channels)
        for source in kind.discover(sensor, root):
            if source.name not in earlier:
                twins = sum(other.source.name == source.name for other in channels.values())
                channels[f"{source.name}.{twins + 1}" if twins else source.name] = _Channel(source, sensor)
    return channels


class Sampler:
    """Hands each row, the time and then a Value for each channel, to `emit`."""

    def __init__(self, sampling: Plain, emit: Callable[[List[Value]], None]) -> None:
        self._channels = _discover(sampling)
        self._interval_s = sampling["interval_s"]
        self._emit = emit
        self._lock = threading.Lock()
        self._stopped = threading.Event()

    def channels(self) -> List[Plain]:
        return [
            {
                "name": name,
                "quantity": channel.sensor["quantity"],
                "device": channel.source.device,
                "path": channel.source.path,
                "error": channel.error,
            }
            for name, channel in self._channels.items()
        ]

    def latest(self) -> Dict[str, Optional[float]]:
        return {name: channel.latest for name, channel in self._channels.items()}

    def sample_now(self) -> float:
        """Reads every channel, slow ones too, and returns the row's time. For the edges of a window."""
        return self._sample(list(self._channels.values()))

    def _sample(self, due: List[_Channel]) -> float:
        with self._lock:
            for channel in due:
                channel.read()
            now = round(time.monotonic(), 6)
            if self._channels and not self._stopped.is_set():
                self._emit([now, *(channel.take() for channel in self._channels.values())])
        return now

    def start(self) -> None:
        if self._channels:
            threading.Thread(target=self._tick, daemon=True).start()

    def stop(self) -> None:
        with self._lock:
            self._stopped.set()

    def _tick(self) -> None:
        due = time.monotonic()
        while True:
            due = max(due + self._interval_s, time.monotonic())
            if self._stopped.wait(due - time.monotonic()):
                return
            for channel in self._channels.values():
                if channel.is_slow and not channel.apart:
                    channel.apart = True
                    threading.Thread(target=self._read_apart, args=(channel,), daemon=True).start()
            self._sample([channel for channel in self._channels.values() if not channel.apart])

    def _read_apart(self, channel: _Channel) -> None:
        while not self._stopped.wait(max(self._interval_s, channel.sensor["min_interval_s"])):
            channel.read()
