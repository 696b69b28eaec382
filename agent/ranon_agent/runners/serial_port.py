"""A serial port at 115200 8N1, with nothing but the standard library."""

import contextlib
import errno
import fcntl
import glob
import grp
import os
import select
import termios
from typing import Any, Optional

_WRITE_TIMEOUT_S = 5.0


class BridgeFault(Exception):
    """The host has the words for each kind, and puts the details in them."""

    def __init__(self, kind: str, **details: Any) -> None:
        super().__init__(f"{kind} {details}")
        self.record = {"kind": kind, **details}


def _group_of(path: str) -> str:
    try:
        return grp.getgrgid(os.stat(path).st_gid).gr_name
    except (KeyError, OSError):
        return "dialout"


def _other_user_of(path: str) -> Optional[str]:
    """Most terminals take no lock, and would swallow half of every reply."""
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            pid = link.split("/")[2]
            if os.readlink(link) == path and int(pid) != os.getpid():
                with open(f"/proc/{pid}/comm", errors="replace") as name:
                    return f"{name.read().strip()} (process {pid})"
    return None


def _refusal(path: str, error: OSError) -> BridgeFault:
    if error.errno in (errno.EACCES, errno.EPERM):
        return BridgeFault("forbidden", port=path, group=_group_of(path))
    if error.errno in (errno.EBUSY, errno.EAGAIN):
        return BridgeFault("busy", port=path, holder=_other_user_of(path) or "another program")
    return BridgeFault("not-serial" if error.errno == errno.EISDIR else "unplugged", port=path)


class SerialPort:
    def __init__(self, path: str) -> None:
        self.path = path
        try:
            self._descriptor = os.open(path, os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
        except OSError as error:
            raise _refusal(path, error) from None
        try:
            self._claim()
        except BaseException:
            self.close()
            raise

    def _claim(self) -> None:
        if not os.isatty(self._descriptor):
            raise BridgeFault("not-serial", port=self.path)
        holder = _other_user_of(self.path)
        if holder:
            raise BridgeFault("busy", port=self.path, holder=holder)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            special = termios.tcgetattr(self._descriptor)[6]
            special[termios.VMIN], special[termios.VTIME] = 1, 0
            control, speed = termios.CS8 | termios.CREAD | termios.CLOCAL, termios.B115200
            termios.tcsetattr(self._descriptor, termios.TCSANOW, [0, 0, control, 0, speed, speed, special])
            termios.tcflush(self._descriptor, termios.TCIOFLUSH)
        except OSError as error:
            raise _refusal(self.path, error) from None
        except termios.error:
            raise BridgeFault("unplugged", port=self.path) from None

    def read(self, timeout_s: float) -> bytes:
        """What has come; nothing if the time passes first."""
        if not select.select([self._descriptor], [], [], max(0.0, timeout_s))[0]:
            return b""
        try:
            data = os.read(self._descriptor, 4096)
        except BlockingIOError:
            return b""
        except OSError:
            data = b""
        if not data:
            raise BridgeFault("unplugged", port=self.path)
        return data

    def write(self, data: bytes) -> None:
        while data:
            if not select.select([], [self._descriptor], [], _WRITE_TIMEOUT_S)[1]:
                raise BridgeFault("silent", port=self.path)
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                continue
            except OSError:
                raise BridgeFault("unplugged", port=self.path) from None

    def close(self) -> None:
        os.close(self._descriptor)
