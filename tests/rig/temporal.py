"""Temporal's real server on loopback, and ranon's workers."""

import os
import shutil
import signal
import socket
import subprocess
import sys

from tests.rig.roots import rig_cache
from tests.support.cli import RANON
from tests.support.needs import missing
from tests.support.waiting import until


def look_for_temporal():
    own = rig_cache() / "temporal" / "bin"  # Where .ci/run puts it.
    return shutil.which("temporal", path=os.pathsep.join([os.environ["PATH"], str(own)]))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """Its state is in a file, so it can be killed and started again."""

    def __init__(self, folder):
        self._program = look_for_temporal() or missing(
            "temporal is not installed (conda-forge's temporalio-cli)"
        )
        self._folder, self._port = folder, free_port()
        self.address = f"127.0.0.1:{self._port}"
        self.start()

    def start(self):
        where = [
            "--ip",
            "127.0.0.1",
            "--port",
            str(self._port),
            "--db-filename",
            self._folder / "temporal.db",
        ]
        with (self._folder / "temporal.log").open("ab") as log:
            self._process = subprocess.Popen(
                [self._program, "server", "start-dev", "--headless", *where],
                stdout=log,
                stderr=log,
                env={"HOME": str(self._folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"},
            )
        self.pid = self._process.pid
        until(self._answers)

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "temporal.log").read_text()
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", self._port)):
                return False
        return self.ask("operator", "namespace", "describe", "--namespace", "default").returncode == 0

    def ask(self, *arguments):
        """With Temporal's own command line."""
        command = [self._program, *arguments, "--address", self.address, "--output", "json"]
        return subprocess.run(command, capture_output=True, text=True, env={"HOME": str(self._folder)})

    def kill(self):
        self._process.kill()
        self._process.wait()


class Worker:
    def __init__(self, name, home, *options):
        self.name, self.log = name, home / "worker.log"
        self._options, self._env = list(map(str, options)), {**os.environ, "RANON_HOME": str(home)}
        self.start()

    def start(self):
        with self.log.open("wb") as log:
            command = [*RANON, "lab", "worker", "--name", self.name, *self._options]
            self.process = subprocess.Popen(
                command, env=self._env, stdout=log, stderr=log, start_new_session=True
            )

    def wait_until_serving(self):
        until(lambda: " serves " in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def wake(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()


if __name__ == "__main__":
    print(look_for_temporal() or sys.exit("temporal is not installed."))
