"""Private mounts and networks, so that the rig changes nothing on the machine and exposes nothing to it."""

import ctypes
import errno
import os
import platform
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.needs import missing, program

_CLONE_NEWNET = 0x40000000
_SOCKET_CALL = {"x86_64": 41, "aarch64": 198}


def need_namespaces(*flags):
    unshare = program("unshare", "util-linux")
    if os.geteuid() != 0 or subprocess.run([unshare, *flags, "true"], capture_output=True).returncode:
        missing("this part of the rig needs root, with the right to make namespaces")


def private_mounts(cleanup, script, own_users=False):
    """Runs `script` in a new mount namespace, and returns the words that run a command in it."""
    flags = ["--mount", *(["--user"] if own_users else [])]
    need_namespaces(*flags)
    # The holder ends with its stdin, so also when the tests are killed. It starts a second shell because
    # only a program started after its user is mapped has root's powers there.
    steps = ["sh", "-c", 'echo; read go; exec sh -ec "$0"', f"{script}\necho ready; read end"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    holder = subprocess.Popen(["unshare", *flags, *steps], text=True, start_new_session=True, **pipes)
    cleanup.enter_context(holder)
    holder.stdout.readline()
    if own_users:
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{holder.pid}/{name}").write_text("0 0 65536")
    print(file=holder.stdin, flush=True)
    if holder.stdout.readline() != "ready\n":
        missing(f"this machine refuses the rig's private mounts: {holder.stderr.read().strip()}")
    return ["nsenter", f"--target={holder.pid}", *flags]


def _refuse_vsock(libc):
    """A network namespace does not confine vsock, so a seccomp filter refuses such sockets."""
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    rules = [
        (load, 0, 0, 0),  # The call's number.
        (jump_if_equal, 0, 3, _SOCKET_CALL[platform.machine()]),
        (load, 0, 0, 16),  # Its first argument.
        (jump_if_equal, 0, 1, socket.AF_VSOCK),
        (give, 0, 0, 0x00050000 | errno.EAFNOSUPPORT),
        (give, 0, 0, 0x7FFF0000),  # Allow.
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    set_seccomp, filter_mode = 22, ctypes.c_ulong(2)
    assert libc.prctl(set_seccomp, filter_mode, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
    with pytest.raises(OSError, match=os.strerror(errno.EAFNOSUPPORT)):
        socket.socket(socket.AF_VSOCK)


class PrivateNetwork:
    """A thread with only a loopback of its own. The sockets, threads and processes that it makes stay there."""

    def __init__(self, cleanup):
        need_namespaces("--net")
        if platform.machine() not in _SOCKET_CALL:
            missing(f"the rig cannot turn vsock off on {platform.machine()}")
        ip = program("ip", "iproute2")
        self._thread = cleanup.enter_context(ThreadPoolExecutor(max_workers=1))
        self.call(self._isolate)
        self.call(subprocess.run, [ip, "link", "set", "lo", "up"], check=True)

    def call(self, function, *arguments, **options):
        return self._thread.submit(function, *arguments, **options).result()

    @staticmethod
    def _isolate():
        libc = ctypes.CDLL(None)
        assert libc.unshare(_CLONE_NEWNET) == 0
        assert os.readlink("/proc/thread-self/ns/net") != os.readlink("/proc/self/ns/net")
        _refuse_vsock(libc)
