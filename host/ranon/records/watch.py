"""What a watch is asked to do, and what it gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ranon.records.base import Record
from ranon.records.board import BoardReport
from ranon.records.errors import RanonError
from ranon.records.finding import Finding
from ranon.records.result import Activity, Spread
from ranon.records.sensor import Channel
from ranon.records.status import BoardStatus

_LATE_S = 6.0  # Rows travel once a second, and a silent link is noticed in five.

# The board's time, then for each channel a number, None where it failed, or False where it has nothing new.
Row = list[float | Literal[False] | None]


@dataclass(frozen=True)
class WatchPlan:
    interval_s: float
    duration_s: float | None = None
    command: tuple[str, ...] = ()
    expected: tuple[str, ...] = ()  # Devices that must be seen working.
    slow_interval_s: float = 1.0  # For CPU, memory, clocks and power.
    persistent: bool = False  # Keep trying even a board that has never answered.
    status_every_s: float | None = None  # How often to ask who holds the board.
    unnoted: bool = False  # Runs that it overlaps do not get the note `watched`.


class CommandEnd(Record):
    exit_code: int | None = None  # Negative: the signal that ended it.
    peak_rss_bytes: int | None = None
    stopped: bool = False  # It did not end by itself.
    error: str | None = None  # Why it could not be started.


class Sample(Record):
    board: str
    time: float  # Unix time, by the host's clock.
    elapsed_s: float
    simulated: bool
    readings: dict[str, float | None]  # A cumulative counter gives its growth in a second.
    unknown: dict[str, str]  # Why a reading is null.
    devices: dict[str, Activity]  # Since the sample before.


class WatchedDevice(Activity):
    active_s: float | None = None  # Time working where that is counted, else time powered.


class WatchSummary(Record):
    board: str
    simulated: bool
    duration_s: float
    samples: int
    dropped_samples: int
    activity: dict[str, WatchedDevice]
    sensors: dict[str, Spread]  # Of the readings.
    unknown: dict[str, str]  # The readings that were null at some time, and why.
    channels: list[Channel]
    command_status: int | None = None  # As a shell gives it. None with no command, or one that ranon stopped.
    command_stopped: bool = False
    peak_rss_bytes: int | None = None
    findings: list[Finding] = []
    exit_status: int = 0


@dataclass(frozen=True)
class BoardView:
    """All that is known of a watched board at one moment."""

    name: str
    labels: Mapping[str, str]
    interval_s: float
    report: BoardReport | None = None  # None until it has answered once.
    supply_rails: Sequence[str] = ()
    own_channels: Sequence[str] = ()  # Those of the inventory's sensors.
    sample: Sample | None = None
    raw: Sequence[tuple[Channel, float | None]] = ()  # As last read: counters are totals.
    heard_at: float | None = None  # When the sample came, by this host's monotonic clock.
    status: BoardStatus | None = None
    error: RanonError | None = None  # Why it is out of reach.

    @property
    def simulated(self) -> bool:
        return bool(self.report and self.report.simulated)

    @property
    def supply_w(self) -> float | None:
        """None unless every supply rail was read."""
        rails = [self.sample.readings.get(rail) for rail in self.supply_rails] if self.sample else []
        return sum(filter(None, rails)) if rails and None not in rails else None

    def is_fresh(self, now: float) -> bool:
        return (
            not self.error and self.heard_at is not None and now - self.heard_at < self.interval_s + _LATE_S
        )


class WatchListener:
    """Is told what comes from the boards, and ignores it."""

    def sample(self, view: BoardView, sample: Sample) -> None:
        pass

    def output(self, view: BoardView, stream: str, data: bytes) -> None:
        """From the command's `stdout` or `stderr`."""

    def lost(self, view: BoardView, error: RanonError) -> None:
        pass
