"""Starts a process, and leaves none of its descendants behind."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from typing import Any, Callable, Dict, List

from ranon_agent import system
from ranon_agent.home import Plain
from ranon_agent.sensors.usage import descendants

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
# A process stuck in a driver cannot be killed; the job must still end.
_KILL_PATIENCE_S = 5.0
RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def _load_prctl() -> Callable[[int, int], Any]:
    try:
        import ctypes

        prctl = ctypes.CDLL(None).prctl
    except (ImportError, OSError, AttributeError):
        return lambda option, value: None
    return lambda option, value: prctl(option, value, 0, 0, 0)


def _has_children() -> bool:
    """Far cheaper than listing them. Where it cannot be asked, there may be some."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (AttributeError, OSError) as error:
        return not isinstance(error, ChildProcessError)
    return True


class ProcessTree:
    """One for a process, made on its main thread. A child's end or a SIGTERM makes `wakeups` readable."""

    def __init__(self) -> None:
        self.terminated = False
        self._prctl = _load_prctl()
        # So that a daemon which a child leaves is still ours to find.
        self._prctl(_PR_SET_CHILD_SUBREAPER, 1)
        self.wakeups, wakeup_writer = os.pipe()
        os.set_blocking(wakeup_writer, False)
        signal.set_wakeup_fd(wakeup_writer)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "terminated", True))

    def start(self, argv: List[str], cwd: str, environment: Dict[str, str], stdout: Any, stderr: Any) -> int:
        process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            preexec_fn=lambda: self._prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        process.returncode = 0  # `reap` waits for it; subprocess must not.
        descendants.adopt([process.pid])
        return process.pid

    def reap(self, pid: int, done: Plain) -> bool:
        """Collects every child that has ended. True once `pid` has, whose end is then in `done`."""
        with contextlib.suppress(ChildProcessError):
            for ended, status, usage in iter(lambda: os.wait4(-1, os.WNOHANG), None):
                if ended == 0:
                    break
                if ended == pid:
                    done["exit_code"] = (
                        -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                    )
                    done["peak_rss_bytes"] = usage.ru_maxrss * RSS_UNIT_BYTES
        return "exit_code" in done

    def kill_all(self, pid: int, done: Plain) -> None:
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        give_up = time.monotonic() + _KILL_PATIENCE_S
        while time.monotonic() < give_up:
            self.reap(pid, done)
            survivors = system.best().descendants(os.getpid()) if _has_children() else []
            if not survivors:
                return
            for survivor in survivors:
                with contextlib.suppress(OSError):
                    os.kill(survivor, signal.SIGKILL)
            time.sleep(0.01)
