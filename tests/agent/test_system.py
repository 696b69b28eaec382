"""psutil and /proc must give the same answers."""

import os
import subprocess
import sys

import pytest

from ranon_agent.system import FromProc, FromPsutil

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc")
_FAMILY = """
import subprocess, sys, time
ballast = b"x" * 50_000_000
while time.process_time() < 0.2: pass
print(subprocess.Popen(["cat"]).pid, flush=True)
sys.stdin.read()
"""


def test_both_see_the_same_processes():
    pipe, mark = subprocess.PIPE, f"mark-{os.getpid()}"
    with subprocess.Popen(
        [sys.executable, "-c", _FAMILY], stdin=pipe, stdout=pipe, env={"MARK": mark}
    ) as parent:
        child = int(parent.stdout.readline())
        for system in (FromProc(), FromPsutil()):
            assert system.descendants(parent.pid) == [child]
            assert sorted(system.with_variable("MARK", mark)) == sorted([parent.pid, child])
            cpu_s, rss = system.usage(parent.pid)
            assert 0.15 < cpu_s < 2
            assert 50e6 < rss < 90e6
    for system in (FromProc(), FromPsutil()):
        with pytest.raises((ProcessLookupError, FileNotFoundError)):
            system.usage(parent.pid)


def test_both_see_the_same_board():
    proc, library = FromProc(), FromPsutil()
    before, between, after = proc.cpu_busy_s(), library.cpu_busy_s(), proc.cpu_busy_s()
    assert before - 1e-6 <= between <= after + 1e-6
    assert proc.memory()[0] == library.memory()[0]
    assert proc.memory()[1] == pytest.approx(library.memory()[1], abs=proc.memory()[0] * 0.05)
