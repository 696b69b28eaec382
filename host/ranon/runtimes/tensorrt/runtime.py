"""TensorRT, through the board's own trtexec. The board needs neither TensorRT's Python nor numpy."""

import re
from collections.abc import Sequence
from pathlib import Path

from ranon.judge.findings import RUNTIME_UNUSABLE
from ranon.records.board import BoardFacts, BoardReport, BoardSpec, Survey
from ranon.records.evidence import Evidence
from ranon.records.finding import Finding
from ranon.records.job import Job, Step
from ranon.records.model import ModelInfo, Tensors
from ranon.records.reading import Reading
from ranon.records.sensor import Channel
from ranon.runtimes.base import Bench, Run, Runtime
from ranon.runtimes.tensorrt import engine_file, survey
from ranon.runtimes.tensorrt.clocks import parse_power_mode
from ranon.runtimes.tensorrt.identity import identify
from ranon.runtimes.tensorrt.sensors import SENSORS, supply_rails
from ranon.runtimes.tensorrt.versions import spelt


def _ask_release(bench: Bench) -> None:
    """For an image that lacks /etc/nv_tegra_release."""
    step = Step(name="release", argv=["dpkg-query", "--show", "nvidia-l4t-core"])
    if package := re.search(
        r"nvidia-l4t-core\s+([\d.]+)-", bench.submit(Job(step.name, [step])).log(step.name)
    ):
        bench.report.board.details |= {"l4t": package[1], "jetpack": identify("", package[1]).jetpack}


class TensorRt(Runtime):
    name = survey.NAME
    probe = survey.PROBE
    sensors = SENSORS
    honours = frozenset({"clocks", "power_mode", "calibration", "plugins", "vendor_args", "build_log"})

    def supply_rails(self, channels: Sequence[Channel]) -> list[str]:
        return supply_rails(channels)

    def inspect(self, path: Path) -> ModelInfo | None:
        return engine_file.inspect_engine(path)

    def survey(self, spec: BoardSpec, facts: BoardFacts) -> Survey:
        return survey.survey_board(facts)

    def diagnose(self, bench: Bench) -> list[Finding]:
        from ranon.runtimes.tensorrt.logs import parse_log
        from ranon.runtimes.tensorrt.plan import VERSION, ask_version
        from ranon.runtimes.tensorrt.settings import QUERY_MODE

        trtexec = survey.trtexec_on(bench.facts)
        status = bench.report.runtime(self.name)
        if trtexec is None or status is None:
            return []
        job, version = ask_version(bench, trtexec)
        if bench.report.board.family == "jetson" and not bench.report.board.details.get("l4t"):
            _ask_release(bench)
        if mode := parse_power_mode(job.log(QUERY_MODE)):
            bench.report.board.details["power_mode"] = mode[0]
        if job.status != "ok":
            status.available, status.note = False, "trtexec does not start."
            failure = parse_log(job.log(VERSION)).failure()
            return [failure.finding if failure else RUNTIME_UNUSABLE(f"`{trtexec} --help` failed.")]
        status.version = spelt(version)
        for accelerator in bench.report.accelerators:
            if accelerator.name.startswith("dla"):
                accelerator.problem = accelerator.problem or survey.tensorrt_without_dla(version)
        return []

    def suits(self, model: ModelInfo, report: BoardReport, device: str) -> int:
        status = report.runtime(self.name)
        if model.format not in ("onnx", engine_file.FORMAT) or status is None:
            return 0
        # On a Jetson it takes a DLA that is not there too, so as to say why.
        if device == "gpu":
            return 20 if status.available else 1
        return 20 if device in ("dla0", "dla1") and report.board.family == "jetson" else 0

    def run(self, run: Run) -> None:
        from ranon.runtimes.tensorrt.plan import run_jobs

        run_jobs(run)

    def decode(self, evidence: Evidence) -> None:
        from ranon.runtimes.tensorrt.evidence import distrust_late_marks

        distrust_late_marks(evidence)

    def read(self, evidence: Evidence) -> Reading:
        from ranon.runtimes.tensorrt.evidence import read_run

        return read_run(evidence)

    def outputs(self, evidence: Evidence) -> list[Tensors] | None:
        from ranon.runtimes.tensorrt.evidence import read_outputs

        return read_outputs(evidence)
