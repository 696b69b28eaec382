"""A hold: a small process that keeps a resource's lock, so that it outlives the link and the agent.

Its end is written in the lock file, where the agent of any user can move it.
"""

import asyncio
import os
import subprocess
import sys
import threading
import time

from ranon_agent import lock_files
from ranon_agent.errors import Refusal
from ranon_agent.launching import LAUNCHER

_POLL_S = 0.2
_GONE_WITHIN_S = 10.0


def start(descriptor: int, holder: str, duration_s: float) -> None:
    """`descriptor` has the lock, and the process inherits it."""
    now = time.monotonic()
    lock_files.note_lease(descriptor, holder, now, now + duration_s, is_hold=True)
    if not lock_files.hold_in(descriptor):
        raise Refusal("FAILED_PRECONDITION", "its lock file cannot be written, so it cannot be held")
    process = subprocess.Popen(
        [sys.executable, "-E", "-s", LAUNCHER, "ranon_agent.holds"],
        stdin=descriptor,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    threading.Thread(target=process.wait, daemon=True).start()


def _person(holder: str) -> str:
    return holder.partition(" (")[0]


def prolong(resource: str, holder: str, duration_s: float) -> None:
    """Moves the end of this person's hold."""
    with lock_files.opened(resource) as descriptor:
        hold = lock_files.hold_in(descriptor) if lock_files.is_held(descriptor) else {}
        if not hold or _person(hold["holder"]) != _person(holder):
            raise Refusal("FAILED_PRECONDITION", "the hold has ended, or is another person's")
        lock_files.note_lease(descriptor, holder, hold["since"], time.monotonic() + duration_s, is_hold=True)


async def end(resource: str) -> None:
    with lock_files.opened(resource) as descriptor:
        hold = lock_files.hold_in(descriptor) if lock_files.is_held(descriptor) else {}
        if not hold:
            return
        lock_files.note_lease(descriptor, hold["holder"], hold["since"], 0.0, is_hold=True)
        give_up = time.monotonic() + _GONE_WITHIN_S
        while lock_files.status(resource).get("is_hold") and time.monotonic() < give_up:
            await asyncio.sleep(_POLL_S / 2)


def main() -> None:
    # Twice, since a read may meet the middle of a write.
    while os.fstat(0).st_nlink and (lock_files.hold_in(0) or lock_files.hold_in(0)):
        time.sleep(_POLL_S)
