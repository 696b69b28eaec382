"""What the two DPU runners share: with the argument `describe` they open the model and run nothing."""

import os
import sys
import traceback
from typing import Type

from ranon_agent.home import Plain, read_json, write_json
from ranon_agent.runners import harness


class DpuSession(harness.Session):
    def describe(self) -> Plain:
        """What the host must know to prepare the inputs."""
        raise NotImplementedError


def run(session_class: Type[DpuSession]) -> None:
    if sys.argv[1:] != ["describe"]:
        harness.run(session_class)
    report: Plain = {"phase": "import"}
    try:
        session = session_class(read_json("plan.json"), report, False)
        report["phase"] = "load"
        report.update(session.describe())
    except Exception as error:
        traceback.print_exc()
        report["error"] = {"type": type(error).__name__, "message": str(error)}
    write_json("description.json", report)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1 if "error" in report else 0)
