"""The timing loop that every runner shares. It needs no numpy.

A runner subclasses Session and hands the class to `run`. The job's folder holds plan.json and inputs.bin;
the harness leaves report.json, latencies.f64, starts.f64, warmup.f64 and outputs.bin. With the argument
`profile` it only loads the model and leaves profile.json, since profiling spoils timing.
"""

import contextlib
import json
import os
import resource
import sys
import time
import traceback
from array import array
from typing import Any, Callable, Iterator, List, NamedTuple, Tuple, Type

from ranon_agent.home import Plain, read_json, write_json

_PROGRESS_EVERY_S = 0.5
_WARMUP_COUNT, _WARMUP_LEAST_S, _WARMUP_MOST_S = 10, 0.05, 1.0
_SETTLE_LEAST_S, _SETTLE_MOST_S, _SETTLE_LEAST_COUNT, _FEWEST_SAMPLES = 1.0, 4.0, 30, 5
_STABLE_WITHIN = 0.01


class Tensor(NamedTuple):
    name: str
    dtype: str  # As numpy names it; little-endian.
    shape: List[int]
    data: bytes


class Session:
    """One runtime library holding one model. Whatever it puts in `report` reaches the host, even on failure."""

    def __init__(self, plan: Plain, report: Plain, profiling: bool) -> None:
        """Imports the library. An exception here is the board's fault, not the model's."""
        self.plan, self.report, self.profiling = plan, report, profiling

    def load(self) -> None:
        raise NotImplementedError

    def bind(self, inputs: List[Tensor]) -> Callable[[], Any]:
        """Does all the preparation, and returns the bare inference call, which alone is timed."""
        raise NotImplementedError

    def outputs(self, returned: Any) -> List[Tensor]:
        """The outputs of the inference call that just returned `returned`."""
        raise NotImplementedError

    def before_timing(self) -> None:
        """Called after the first inference."""

    def at_window_edge(self) -> None:
        """Called just before the sensors are read at the start and at the end of the timed window."""

    def after_timing(self) -> None:
        """Called after the timed loop, with the model still open."""

    def profile(self, infer: Callable[[], Any]) -> None:
        """Runs some inferences, and puts per-layer times in `report`."""


def to_array(tensor: Tensor) -> Any:
    import numpy

    return numpy.frombuffer(bytearray(tensor.data), tensor.dtype).reshape(tensor.shape)


def from_array(name: str, values: Any) -> Tensor:
    return Tensor(name, values.dtype.name, list(values.shape), values.tobytes())


class Supervisor:
    """The line to the process that samples the sensors."""

    def __init__(self, report: Plain) -> None:
        self._report = report
        self._events = os.open(os.environ["RANON_EVENTS"], os.O_WRONLY)
        self._acks = os.open(os.environ["RANON_ACKS"], os.O_RDONLY)

    def tell(self, **event: Any) -> None:
        os.write(self._events, json.dumps(event).encode() + b"\n")

    def enter(self, phase: str) -> None:
        self._report["phase"] = phase
        self.tell(mark=phase, activity=phase)
        os.read(self._acks, 1)


def _read_sample(entries: List[Plain]) -> List[Tensor]:
    tensors = []
    with open("inputs.bin", "rb") as file:
        for entry in entries:
            file.seek(entry["offset"])
            tensors.append(Tensor(entry["name"], entry["dtype"], entry["shape"], file.read(entry["size"])))
    return tensors


def _timed_once(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def _warm_up(infer: Callable[[], Any], count: Any) -> "array[float]":
    taken, total = array("d"), 0.0

    def is_warm() -> bool:
        if count is not None:
            return bool(len(taken) >= count)
        return total >= (_WARMUP_LEAST_S if len(taken) >= _WARMUP_COUNT else _WARMUP_MOST_S)

    while not is_warm():
        taken.append(_timed_once(infer))
        total += taken[-1]
    return taken


def _has_settled(taken: "array[float]", elapsed: float) -> bool:
    if elapsed >= _SETTLE_MOST_S:
        return len(taken) >= _FEWEST_SAMPLES
    if elapsed < _SETTLE_LEAST_S or len(taken) < _SETTLE_LEAST_COUNT:
        return False
    half, stride = len(taken) // 2, len(taken) // 2000 + 1
    early, late = (sorted(part[::stride]) for part in (taken[:half], taken[half:]))
    return abs(early[len(early) // 2] / late[len(late) // 2] - 1) < _STABLE_WITHIN


def _time(
    infer: Callable[[], Any], plan: Plain, report: Plain, supervisor: Supervisor
) -> Tuple["array[float]", "array[float]"]:
    """When each inference began, and how long it took."""
    starts, taken, clock = array("d"), array("d"), time.perf_counter
    iterations, duration_s = plan["iterations"] or float("inf"), plan["duration_s"] or float("inf")
    until_stable = not (plan["iterations"] or plan["duration_s"])
    period_s, missed = 1 / plan["rate"] if plan["rate"] else 0.0, 0
    cpu_start = time.process_time()
    start = due = clock()
    stop, next_check = start + duration_s, start + _PROGRESS_EVERY_S
    while True:
        began = clock()
        infer()
        ended = clock()
        taken.append(ended - began)
        starts.append(began)
        if period_s:
            # After a miss the next period starts at once: a backlog would blame later inferences too.
            missed += ended > due + period_s
            due = max(due + period_s, ended)
            time.sleep(max(0.0, due - clock()))
            ended = due
        if len(taken) >= iterations or ended >= stop:
            break
        if ended >= next_check:
            if until_stable and _has_settled(taken, ended - start):
                break
            elapsed = (ended - start) / (_SETTLE_MOST_S if until_stable else duration_s)
            supervisor.tell(activity="timed", fraction=min(1.0, max(elapsed, len(taken) / iterations)))
            next_check = ended + _PROGRESS_EVERY_S
    report.update(timed_s=clock() - start, cpu_s=time.process_time() - cpu_start, missed_deadlines=missed)
    report["clock_offset_s"] = time.monotonic() - clock()  # From `starts` to the sensors' clock.
    return starts, taken


def _save_outputs(session: Session, samples: List[List[Plain]]) -> List[List[Plain]]:
    index = []
    with open("outputs.bin", "wb") as file:
        for sample in samples:
            entries = []
            for name, dtype, shape, data in session.outputs(session.bind(_read_sample(sample))()):
                entries.append(
                    {"name": name, "dtype": dtype, "shape": shape, "offset": file.tell(), "size": len(data)}
                )
                file.write(data)
            index.append(entries)
    return index


def _save(path: str, seconds: "array[float]") -> None:
    with open(path, "wb") as file:
        seconds.tofile(file)


def _measure(session: Session, infer: Callable[[], Any], supervisor: Supervisor) -> None:
    plan, report = session.plan, session.report
    supervisor.enter("first")
    report["first_s"] = _timed_once(infer)
    session.before_timing()
    supervisor.enter("warmup")
    _save("warmup.f64", _warm_up(infer, plan["warmup"]))
    session.at_window_edge()
    supervisor.enter("timed")
    starts, taken = _time(infer, plan, report, supervisor)
    session.at_window_edge()
    # Outputs come after the loop, so that they are those of the state that was timed.
    supervisor.enter("outputs")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    report["peak_rss_bytes"] = peak if sys.platform == "darwin" else peak * 1024
    _save("latencies.f64", taken)
    _save("starts.f64", starts)
    session.after_timing()
    report["outputs"] = _save_outputs(session, plan["samples"])


@contextlib.contextmanager
def last_act(report: Plain, path: str) -> Iterator[None]:
    """Writes `report`, with any error, and ends the process."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        report["error"] = {"type": type(error).__name__, "message": str(error)}
    write_json(path, report)
    sys.stdout.flush()
    sys.stderr.flush()
    # Vendor libraries hang and crash in their destructors.
    os._exit(1 if "error" in report else 0)


def run(session_class: Type[Session]) -> None:
    plan, profiling = read_json("plan.json"), sys.argv[1:] == ["profile"]
    report: Plain = {}
    path = "profile.json" if profiling else "report.json"
    supervisor = Supervisor(report)
    with last_act(report, path):
        supervisor.enter("import")
        session = session_class(plan, report, profiling)
        write_json(path, report)  # A crash in the library still leaves its version.
        supervisor.enter("load")
        report["load_s"] = _timed_once(session.load)
        infer = session.bind(_read_sample(plan["samples"][0]))
        if profiling:
            supervisor.enter("profile")
            session.profile(infer)
        else:
            _measure(session, infer, supervisor)
        report["phase"] = "done"
