"""Healthy low-precision copies of a model, and broken ones, to try the output checks on."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def rounded_to_half(source, target):
    """Rounds the weights, and every node's result, to fp16. Sums within a node stay in fp32, as on most GPUs."""
    model = onnx.shape_inference.infer_shapes(onnx.load(source))
    graph = model.graph
    for weights in graph.initializer:
        if weights.data_type == TensorProto.FLOAT:
            rounded = numpy_helper.to_array(weights).astype(np.float16).astype(np.float32)
            weights.CopyFrom(numpy_helper.from_array(rounded, weights.name))
    floats = {
        v.name
        for v in (*graph.value_info, *graph.output)
        if v.type.tensor_type.elem_type == TensorProto.FLOAT
    }
    nodes = []
    for node in graph.node:
        nodes.append(node)
        if node.op_type != "Constant" and (name := node.output[0]) in floats:
            node.output[0] = f"{name}.exact"
            nodes.append(
                helper.make_node("Cast", [f"{name}.exact"], [f"{name}.half"], to=TensorProto.FLOAT16)
            )
            nodes.append(helper.make_node("Cast", [f"{name}.half"], [name], to=TensorProto.FLOAT))
    rounded = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    onnx.save(
        helper.make_model(rounded, ir_version=model.ir_version, opset_imports=model.opset_import), target
    )
    return target


def quantized(source, target, samples, **options):
    """A QDQ model from ONNX Runtime's own quantizer, calibrated on `samples`."""
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    class Reader(CalibrationDataReader):
        remaining = iter(samples)

        def get_next(self):
            return next(self.remaining, None)

    quantize_static(onnx.load(source), target, Reader(), **options)
    return target


def without_node(source, target, name):
    """The node passes its first input through, as if a runtime had dropped it."""
    model = onnx.load(source)
    node = next(node for node in model.graph.node if node.name == name)
    node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output[:1], name=name))
    onnx.save(model, target)
    return target
