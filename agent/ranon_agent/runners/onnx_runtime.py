"""Runs a model with ONNX Runtime, from 1.10 on."""

import os
from typing import Any, Callable, List

from ranon_agent.home import Plain
from ranon_agent.runners import harness


class OnnxRuntimeSession(harness.Session):
    def __init__(self, plan: Plain, report: Plain, profiling: bool) -> None:
        super().__init__(plan, report, profiling)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import numpy
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        self._ort = onnxruntime
        report.update(version=onnxruntime.__version__, numpy=numpy.__version__)

    def load(self) -> None:
        options = self._ort.SessionOptions()
        options.intra_op_num_threads = self.plan["threads"] or 0
        for plugin in self.plan["plugins"]:
            options.register_custom_ops_library(os.path.abspath(plugin))
        self._session = self._ort.InferenceSession(
            self.plan["model"], options, providers=["CPUExecutionProvider"]
        )
        self._names = [output.name for output in self._session.get_outputs()]

    def bind(self, inputs: List[harness.Tensor]) -> Callable[[], Any]:
        run, names = self._session.run, self._names
        feed = {tensor.name: harness.to_array(tensor) for tensor in inputs}
        return lambda: run(names, feed)

    def outputs(self, returned: Any) -> List[harness.Tensor]:
        # Sequences, maps and strings have no raw form.
        pairs = zip(self._names, returned)
        return [harness.from_array(n, x) for n, x in pairs if hasattr(x, "dtype") and x.dtype.kind in "biuf"]


def main() -> None:
    harness.run(OnnxRuntimeSession)
