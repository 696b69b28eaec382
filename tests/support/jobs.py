"""Watching and steering jobs from outside, as tests of faults must."""

import contextlib
import json
import subprocess
import time

import psutil

from tests.support.cli import RANON, Finished


def wait_until(condition, what, timeout_s=90, every_s=0.02):
    give_up = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        time.sleep(every_s)
    return value


def job_processes(agent_home):
    """Every live process that a job under this agent's folder started."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("RANON_JOB", "").startswith(str(agent_home)):
                found.append(process)
    return found


def agent_processes(agent_home, module="ranon_agent.daemon"):
    def is_ours(words):
        return module in words and any(word.startswith(str(agent_home)) for word in words)

    return [process for process in psutil.process_iter(["cmdline"]) if is_ours(process.info["cmdline"] or [])]


def jobs_on(agent_home):
    return sorted((agent_home / "jobs").glob("*"))


def wait_for_activity(agent_home, activity="timed"):
    def reached():
        with contextlib.suppress(OSError):
            files = (agent_home / "jobs").glob("*/progress.json")
            return any(json.loads(file.read_text())["activity"] == activity for file in files)

    wait_until(reached, f"a job to reach {activity}")


class Background:
    """`ranon` running while the test does something to it."""

    def __init__(self, *arguments):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [*RANON, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        )

    def finish(self, status=0):
        stdout, stderr = self.process.communicate(timeout=120)
        finished = Finished(self.process.returncode, stdout.decode(), stderr.decode())
        assert "Traceback" not in finished.stderr, finished.stderr
        assert finished.status == status, finished
        return finished

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
