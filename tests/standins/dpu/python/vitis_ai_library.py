"""GraphRunner, for a chain of layers with one output. On the CPU it has only tanh, squeeze and fix2float."""

import numpy as np
import vart
from xir import Tensor, fatal


class TensorBuffer:
    def __init__(self, tensor, dtype):
        self._tensor, self.values = tensor, np.zeros(tensor.dims, dtype)

    def get_tensor(self):
        return self._tensor

    @property
    def __array_interface__(self):
        return self.values.__array_interface__


class GraphRunner:
    @staticmethod
    def create_graph_runner(graph):
        runner, children = GraphRunner(), graph.get_root_subgraph().toposort_child_subgraph()
        for op in (op for child in children if child.get_attr("device") == "CPU" for op in child.get_ops()):
            if (kind := op.get_type()) not in ("tanh", "fix2float", "squeeze"):
                fatal(
                    "op_imp.cpp:60", f"Check failed: handle cannot open library! lib=libvart_op_imp_{kind}.so"
                )
        runner.parts = [
            vart.Runner.create_runner(c, "run") for c in children if c.get_attr("device") == "DPU"
        ]
        [last] = runner.parts[-1].get_output_tensors()
        runner.inputs = [TensorBuffer(runner.parts[0].get_input_tensors()[0], np.int8)]
        runner.outputs = [TensorBuffer(Tensor(f"{last.name}_fix", last.dims), np.float32)]
        return runner

    def get_inputs(self):
        return self.inputs

    def get_outputs(self):
        return self.outputs

    def execute_async(self, inputs, outputs):
        values = inputs[0].values
        for part in self.parts:
            [tensor] = part.get_output_tensors()
            result, scale = np.zeros(tensor.dims, np.int8), 2.0 ** tensor.get_attr("fix_point")
            part.wait(part.execute_async([values], [result]))
            values = (
                np.rint(np.tanh(result / scale) * scale).astype(np.int8)
                if part.layers[-1].get("after")
                else result
            )
        outputs[0].values[...] = values / scale
        return (7, 0)

    def wait(self, job):
        return 0
