"""Several labs at once, each a process in namespaces of its own. Cases go in and reports come out, a line each."""

import dataclasses
import json
import os
import queue
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.campaign.faults import faketime_library
from tests.rig.namespaces import need_namespaces
from tests.support.needs import missing, program

_NAMESPACES = ["--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
_TRIES = 4
_BROKE_DOWN = {"outcome": "error", "broken": {"lab": ["it broke down; see the traceback"]}}


def _worker(folder):
    # The shell stays as the namespace's first process, to collect orphans as a board's init does.
    init = ["sh", "-c", '"$@"; exit', "sh"]
    inside = [*init, sys.executable, "-m", __name__, folder]
    command = ["setpriv", "--pdeathsig=KILL", "unshare", *_NAMESPACES, *inside]
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONDONTWRITEBYTECODE", "SSH_AUTH_SOCK")}
    env.update(RANON_HOME=f"{folder}/own", ORT_DISABLE_TELEMETRY="1")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], env=env, text=True, **pipes)


def perform_all(cases, labs, on_report=lambda case, report: None):
    """The report of each case, in order."""
    need_namespaces(*_NAMESPACES)
    for name, package in (("sshd", "openssh-server"), ("sudo", "sudo"), ("openssl", "openssl")):
        program(name, package)
    if not faketime_library():
        missing("libfaketime is not installed (Debian package libfaketime)")
    waiting, reports = queue.SimpleQueue(), {}
    for case in (*cases, *[None] * labs):
        waiting.put(case)

    def keep_a_lab_busy(_):
        while not use_a_new_lab():
            pass

    def use_a_new_lab():
        """False if it broke down, as when a fault left the board unfit even for the next case's warm-up."""
        with tempfile.TemporaryDirectory(prefix="lab-", dir="/tmp") as folder, _worker(folder) as worker:
            os.chmod(folder, 0o755)
            for case in iter(waiting.get, None):
                print(json.dumps(dataclasses.asdict(case)), file=worker.stdin, flush=True)
                line = worker.stdout.readline()
                reports[case] = json.loads(line) if line else _BROKE_DOWN
                on_report(case, reports[case])
                if not line:
                    return False
        return True

    with ThreadPoolExecutor(labs) as pool:
        list(pool.map(keep_a_lab_busy, range(labs)))
    return [reports[case] for case in cases]


def _outcome(account):
    run = account.commands["run"]
    if run.status == 0:
        return "result"
    delivered = account.commands.get("collect", run).records
    return "collected" if any(result["status"] == "ok" for result in delivered) else "error"


def _perform(lab, case):
    from tests.campaign.case import Run
    from tests.campaign.controls import CONTROLS
    from tests.campaign.faults import FAULTS
    from tests.campaign.invariants import violations

    # A fault that found nothing to harm, because its victim had just ended, does not count. It gets a slower one.
    for tries in range(_TRIES):
        run = Run(lab, case, {**FAULTS, **CONTROLS}[case.fault], slowness=4**tries)
        account = run.perform()
        if (broken := violations(account, case, run.fault)) or account.struck:
            break
        case = dataclasses.replace(case, delay_s=0.0)
    else:
        broken = {"struck": ["the fault found nothing to harm"]}
    said = account.commands["run"].stderr
    return {
        "outcome": _outcome(account),
        "said": said,
        "ended_after_s": account.ended_after_s,
        "broken": broken,
    }


def _serve(folder):
    from tests.campaign.lab import Lab
    from tests.campaign.plan import Case

    lab = Lab(folder)
    try:
        for line in sys.stdin:
            print(json.dumps(_perform(lab, Case(**json.loads(line)))), flush=True)
    finally:
        lab.close()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
