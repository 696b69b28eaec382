"""Plans ONNX Runtime's job and reads its evidence."""

from ranon.records.board import BoardFacts, BoardReport, BoardSpec, Probe, RuntimeStatus, Survey
from ranon.records.evidence import Evidence
from ranon.records.model import ModelInfo, Tensors
from ranon.records.reading import Reading
from ranon.runtimes import harness
from ranon.runtimes.base import Run, Runtime


class OnnxRuntime(Runtime):
    name = "onnxruntime"
    probe = Probe(modules=("onnxruntime",))
    honours = harness.HONOURS | {"threads", "plugins"}

    def survey(self, spec: BoardSpec, facts: BoardFacts) -> Survey:
        installed = "onnxruntime" in facts.modules
        note = None if installed else "not installed; ranon sends it with the first run"
        version = facts.modules.get("onnxruntime") or None
        return Survey(status=RuntimeStatus(name=self.name, available=installed, version=version, note=note))

    def suits(self, model: ModelInfo, report: BoardReport, device: str) -> int:
        return 15 if model.format == "onnx" and device == "cpu" else 0

    def run(self, run: Run) -> None:
        model, files = harness.model_files(run)
        plugins = harness.plugin_files(run)
        plan = {"model": model, "plugins": list(plugins), "threads": run.request.threads}
        staged: harness.Files = {**files, **plugins, **run.provide("onnxruntime")}
        run.submit(harness.harness_job(run, "ranon_agent.runners.onnx_runtime", plan, staged))

    def read(self, evidence: Evidence) -> Reading:
        from ranon.runtimes.onnxruntime.logs import read_failure

        reading, report = harness.read_harness(evidence), harness.harness_report(evidence)
        reading.version, reading.precision = report.get("version"), evidence.model.precision
        reading.conditions.update(threads=evidence.request.threads or "default", numpy=report.get("numpy"))
        if "error" in report and (problem := read_failure(report["error"]["message"])):
            reading.failure, reading.blame = problem.finding, problem.blame
        return reading

    def outputs(self, evidence: Evidence) -> list[Tensors] | None:
        return harness.harness_outputs(evidence)
