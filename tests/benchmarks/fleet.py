"""What a suite costs its host on 50 boards against 5, and on four Temporal workers.

Run: uv run python -m tests.benchmarks.fleet [--boards 50] [--parallel N]
Each board is a real agent behind an OpenSSH server of its own. They share this machine's cores, so the wall time is
mostly theirs; the host's own cost is its CPU time and its peak memory. They also starve each other until links time
out, so by default only six to a core work at one time.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.rig.ssh import OpenSshBoard, SshClient
from tests.rig.temporal import Server, Worker
from tests.support.cli import RANON
from tests.support.models import conv_net

GOAL, FEW, WORKERS, MODELS = 1.5, 5, 4, 2
SUITE = "models: '*.onnx'\nboards: [{each: bench}]\niterations: 20\n"


@dataclass
class Cost:
    cells: list
    wall_s: float
    cpu_s: float
    peak_mib: float

    def require_passed(self, count):
        failed = [cell["reason"] for cell in self.cells if cell["state"] != "passed"]
        assert (len(self.cells), failed) == (count, []), failed
        return self

    @property
    def retries(self):
        return sum(len(cell["cell"]["faults"]) for cell in self.cells)


def measure(*arguments):
    began = time.monotonic()
    with subprocess.Popen([*RANON, *map(str, arguments), "--json"], stdout=subprocess.PIPE) as process:
        lines = process.stdout.readlines()
        usage = os.wait4(process.pid, 0)[2]
    cells = [json.loads(line) for line in lines]
    return Cost(cells, time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def write_inventory(home, boards):
    home.mkdir(exist_ok=True)
    entries = {
        f"board{board.link.port}": {"address": board.address, "labels": {"bench": "yes"}} for board in boards
    }
    (home / "inventory.yaml").write_text(json.dumps({"boards": entries}))


def on_one_host(folder, boards, parallel):
    """CPU seconds and MiB for a cell, beyond what starting ranon and reading the suite take."""
    write_inventory(folder / "host", boards)
    count, command = MODELS * len(boards), ["suite", folder / "suite.yaml"]
    measure(*command, "--parallel", max(1, parallel // 2)).require_passed(
        count
    )  # Installs the agents and fills the caches.
    idle = measure(*command, "--dry-run")
    cost = measure(*command, "--parallel", parallel).require_passed(count)
    cpu_s, mib = (cost.cpu_s - idle.cpu_s) / count, (cost.peak_mib - idle.peak_mib) / count
    print(
        f"{len(boards)} boards, {count} cells: {cost.wall_s:.0f} s, CPU {cost.cpu_s:.1f} s, "
        f"peak {cost.peak_mib:.0f} MiB, {cost.retries} retries. "
        f"Each cell: {cost.wall_s / count:.2f} s, CPU {cpu_s * 1000:.0f} ms, {mib:.2f} MiB",
        flush=True,
    )
    return cpu_s, mib, cost.wall_s / count


def cpu_of(pids):
    return sum(sum(psutil.Process(pid).cpu_times()[:4]) for pid in pids)


def on_workers(folder, boards, parallel, cleanup):
    server, workers = Server(folder), []
    cleanup.callback(server.kill)
    (folder / "shared").mkdir()
    os.environ.update(
        TEMPORAL_ADDRESS=server.address, TEMPORAL_NAMESPACE="default", RANON_LAB_SHARED=str(folder / "shared")
    )
    for number in range(WORKERS):
        write_inventory(folder / f"pc{number}", boards[number::WORKERS])
        workers.append(
            Worker(f"pc{number}", folder / f"pc{number}", "--parallel", max(1, parallel // WORKERS))
        )
        cleanup.callback(workers[-1].kill)
    for worker in workers:
        worker.wait_until_serving()
    groups, count = ([worker.process.pid for worker in workers], [server.pid]), MODELS * len(boards)
    before = list(map(cpu_of, groups))
    cost = measure("lab", "submit", folder / "suite.yaml", "--wait").require_passed(count)
    own_s, server_s = (cpu_of(pids) - earlier for pids, earlier in zip(groups, before, strict=True))
    mib = max(psutil.Process(pid).memory_info().rss for pid in groups[0]) / 2**20
    print(
        f"{WORKERS} workers, {count} cells: {cost.wall_s:.0f} s, {cost.retries} retries, largest worker {mib:.0f} MiB. "
        f"Each cell: workers' CPU {own_s / count * 1000:.0f} ms, server's {server_s / count * 1000:.0f} ms"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--boards", type=int, default=50)
    parser.add_argument("--parallel", type=int, default=6 * os.cpu_count())
    count, parallel = vars(parser.parse_args()).values()
    print(
        f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start, {parallel} boards at a time",
        flush=True,
    )
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        client, boards = SshClient(folder), []
        for _ in range(count):
            boards.append(OpenSshBoard(client))
            cleanup.push(boards[-1].cleanup)
        os.environ.update(boards[0].env, RANON_HOME=str(folder / "host"), ORT_DISABLE_TELEMETRY="1")
        for seed in range(MODELS):
            conv_net(folder / f"model{seed}.onnx", seed=seed)
        (folder / "suite.yaml").write_text(SUITE)
        few, many = on_one_host(folder, boards[:FEW], parallel), on_one_host(folder, boards, parallel)
        ratios = [large / small for small, large in zip(few, many, strict=True)]
        print(
            "{} boards over {}: CPU {:.2f}, memory {:.2f}, wall {:.2f}".format(count, FEW, *ratios),
            f"(goal: {GOAL})",
        )
        on_workers(folder, boards, parallel, cleanup)
    return int(max(ratios) > GOAL)


if __name__ == "__main__":
    sys.exit(main())
