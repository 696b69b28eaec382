"""Small synthetic ONNX models, old enough in format for every runtime that a board may have."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def tensor(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def node(op, inputs, output, name=None, **attributes):
    return helper.make_node(op, inputs, [output], name=output if name is None else name, **attributes)


def weights(*shape, seed=0):
    scale = np.sqrt(np.prod(shape[1:]))
    return (np.random.default_rng(seed).standard_normal(shape) / scale).astype(np.float32)


def save_model(path, nodes, inputs, outputs, constants=None, opset=13, ir_version=7, **save_options):
    initializers = [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    model = helper.make_model(graph, ir_version=ir_version, opset_imports=[helper.make_opsetid("", opset)])
    onnx.save(model, str(path), **save_options)
    return path


def conv_net(path, batch=1, seed=0, **options):
    """image (batch x 3 x 32 x 32) to logits (batch x 10)."""
    nodes = [
        node("Conv", ["image", "w1"], "conv1", pads=[1, 1, 1, 1]),
        node("Relu", ["conv1"], "relu1"),
        node("Conv", ["relu1", "w2"], "conv2", strides=[2, 2]),
        node("Flatten", ["conv2"], "flat"),
        node("Gemm", ["flat", "w3"], "logits", name="classifier", transB=1),
    ]
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 8, 2, 2), "w3": (10, 8 * 16 * 16)}
    constants = {name: weights(*shape, seed=seed + i) for i, (name, shape) in enumerate(shapes.items())}
    inputs, outputs = [tensor("image", [batch, 3, 32, 32])], [tensor("logits", [batch, 10])]
    return save_model(path, nodes, inputs, outputs, constants, **options)


def matmul_net(path, megabytes):
    constants = {"w": weights(256, megabytes * 1024)}
    nodes = [node("MatMul", ["x", "w"], "y")]
    return save_model(path, nodes, [tensor("x", [1, 256])], [tensor("y", [1, megabytes * 1024])], constants)
