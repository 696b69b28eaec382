"""Gives a reader one file, and says what it did wrong."""

import signal
import time
import traceback
import warnings

from ranon.records.errors import RanonError

# In CPU time, which a loaded machine does not lengthen. No file here needs a tenth of it.
HANG_S = 10.0
_NOTICEABLE_S = 0.25


class Hang(BaseException):
    """No reader's `except Exception` swallows it."""


def _stop(*_):
    raise Hang


def _named(error):
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if "/ranon/" in frame.filename]
    where = f"{own[-1].filename.rpartition('/ranon/')[2]}:{own[-1].lineno}" if own else "the printing"
    return f"{type(error).__name__} in {where}: {ascii(str(error))[:160]}"


def attempt(target, folder, data):
    """The fault, which is None for a result or a refusal, and the seconds that it took."""
    path, fault = target.lay(folder, data), None
    earlier, began = signal.signal(signal.SIGPROF, _stop), time.process_time()
    signal.setitimer(signal.ITIMER_PROF, HANG_S)
    try:
        # A library's warning would reach the user's terminal, with a line of its source.
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            warnings.simplefilter("error", UserWarning)
            target.read(path)
    except RanonError as error:
        fault = None if error.message.strip() else "A refusal with no message: "
    except (Exception, Hang) as error:
        fault = _named(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, earlier)
    return fault, time.process_time() - began


def growth_fault(target, folder, of_size, size):
    """A quarter of the size should take a quarter of the time. A quadratic reader takes a sixteenth."""
    fault, seconds = attempt(target, folder, of_size(size))
    if fault or seconds < _NOTICEABLE_S:
        return fault
    # The least of two, since a first reading may import something.
    seconds = min(seconds, attempt(target, folder, of_size(size))[1])
    _, quarter = attempt(target, folder, of_size(size // 4))
    is_slow = seconds > max(9 * quarter, _NOTICEABLE_S)
    return (
        f"Faster than linear growth: {quarter:.2f} s, then {seconds:.2f} s at four times the size"
        if is_slow
        else None
    )
