"""One board and its hosts. It must be made inside mount and PID namespaces of its own, as workers.py does.

So the disks that it fills are small ones that only it sees, and every process that it sees is one that it caused.
"""

import contextlib
import fcntl
import json
import os
import shutil
import subprocess
import sys
from array import array
from pathlib import Path

import psutil

from ranon.files.digests import file_sha256
from tests.campaign.host import Host
from tests.rig.accounts import SudoBoard
from tests.rig.pythons import find_python
from tests.rig.roots import ACCOUNT_ID
from tests.rig.ssh import OpenSshBoard, SshClient
from tests.support.jobs import wait_until
from tests.support.models import matmul_net

# Each start of a runner is written down, and leaves a daemon behind, as vendors' libraries do.
_SETUP = """
if [ -n "$RANON_EVENTS" ]; then
    echo "$(date +%s) $RANON_JOB" >> {ledger}
    (setsid sleep 900 &)
fi
"""
_ROLES = {
    "agent": "ranon_agent.daemon",
    "supervisor": "ranon_agent.supervisor",
    "runner": "ranon_agent.runners.",
    "relay": "exec(sys.stdin",
}


def _small_disk(folder, size):
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size},mode=1777", "none", folder], check=True)
    return folder


def role_of(process):
    words = process.info["cmdline"] or [""]
    roles = (role for role, mark in _ROLES.items() if "python" in words[0] and mark in " ".join(words))
    return next(roles, None)


class Lab:
    def __init__(self, folder):
        assert os.getppid() == 1, "a lab kills what it sees, so it needs a PID namespace"
        self.folder = folder
        _small_disk(Path("/dev/shm"), "1m")  # libfaketime names files there by process id.
        self.board_disk = _small_disk(folder / "board", "192m")
        self.host_disk = _small_disk(folder / "host", "96m")
        self.agent_home, self.neighbours_home = (self.board_disk / f"ranon-agent-{n}" for n in (1, 2))
        self.homes = {user: self.host_disk / user for user in ("first", "second")}
        self.ledger, self.setup, self.case_env = (folder / n for n in ("ledger", "setup.sh", "case.sh"))
        self.setup.write_text(_SETUP.format(ledger=self.ledger))
        self.case_env.touch()
        self.ledger.touch()
        self.ledger.chmod(0o666)
        self.small_model, self.large_model = (matmul_net(folder / f"{mb}mb.onnx", mb) for mb in (1, 32))

        self._client = SshClient(folder)
        # The same board to two Unix users: they share its disk and its lock files, and nothing else.
        self.board, self.neighbour = SudoBoard(self._client), OpenSshBoard(self._client)
        for login, home in ((self.board, self.agent_home), (self.neighbour, self.neighbours_home)):
            login.setenv(RANON_AGENT_HOME=home, RANON_LOCK_DIR=self.board_disk, RANON_AGENT_QUOTA_MB=1000)
            login.on_login(f". {self.case_env}")
        self.start("--version").finished()
        self._own = set(psutil.pids())

    def close(self):
        self.board.cleanup.close()
        self.neighbour.cleanup.close()

    def start(self, *arguments, user="first"):
        env = {"RANON_HOME": str(self.homes[user]), **self.board.env}
        return Host(arguments, env, self.folder / user)

    def use_old_python(self, wanted):
        self.board.use_python(find_python("3.6") if wanted else sys.executable)

    def processes(self, *roles):
        """All but the lab's own, or those in these roles."""
        self.board.reap()
        self.neighbour.reap()
        return [
            process
            for process in psutil.process_iter(["cmdline", "ppid", "status", "uids"])
            if process.pid not in self._own
            and (process.info["ppid"], process.info["status"]) != (os.getpid(), psutil.STATUS_ZOMBIE)
            and (not roles or role_of(process) in roles)
        ]

    def kill(self, processes):
        """Says whether there were any."""
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        return bool(processes)

    def kill_the_boards_processes(self):
        def logins():
            return [p for p in self.processes() if p.info["uids"] and p.info["uids"].real == ACCOUNT_ID]

        wait_until(lambda: not self.kill([p for p in logins() if p.info["cmdline"]]), "the board to stop")

    def wipe_the_board(self):
        for path in self.board_disk.iterdir():
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()

    def blob_of(self, model, folder="blobs"):
        return self.agent_home / folder / file_sha256(model)

    def jobs(self):
        return sorted(self.board_disk.glob("*/jobs/*"))

    def activities(self):
        found = set()
        with contextlib.suppress(OSError):
            found = {
                json.loads(p.read_text())["activity"] for p in self.agent_home.glob("jobs/*/progress.json")
            }
        return found

    def finished_jobs(self):
        """The raw samples of each run whose job has ended well, as the board has them."""
        found = {}
        for job in self.jobs():
            with contextlib.suppress(OSError):
                if json.loads((job / "outcome.json").read_text())["status"] == "ok":
                    found[run_of(job)] = list(array("d", (job / "out/latencies.f64").read_bytes()))
        return found

    def runner_starts(self):
        """The board's date, and the run, for each."""
        lines = [line.split(" ", 1) for line in self.ledger.read_text().splitlines()]
        return [(int(date), run_of(Path(work).parent)) for date, work in lines]

    def is_leased(self):
        for path in self.board_disk.glob("ranon-*.lock"):
            with path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return True
        return False

    def stored_runs(self):
        return sorted(self.host_disk.glob("*/runs/*"))

    def litter(self):
        patterns = ("*/jobs/*", "*/partial/*", "*/scratch/*")
        on_the_board = [path for pattern in patterns for path in self.board_disk.glob(pattern)]
        return [
            *on_the_board,
            *self.host_disk.glob("*/drafts/*"),
            *self.host_disk.glob("*/cache/temporary/*"),
        ]


def run_of(job_folder):
    return job_folder.name.partition(".")[0]
