"""What the two DPU runners share: with the argument `describe` they open the model and run nothing."""

import sys
from typing import Type

from ranon_agent.home import Plain, read_json
from ranon_agent.runners import harness


class DpuSession(harness.Session):
    def describe(self) -> Plain:
        """What the host must know to prepare the inputs."""
        raise NotImplementedError


def run(session_class: Type[DpuSession]) -> None:
    if sys.argv[1:] != ["describe"]:
        harness.run(session_class)
    report: Plain = {"phase": "import"}
    with harness.last_act(report, "description.json"):
        session = session_class(read_json("plan.json"), report, False)
        report["phase"] = "load"
        report.update(session.describe())
