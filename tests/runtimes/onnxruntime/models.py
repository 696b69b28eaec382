"""Small synthetic models, which a provider takes whole or splits."""

import numpy as np

from tests.support.models import node, save_model, tensor, weights


def float_model(path, *, split):
    """No provider here takes Det."""
    detour = [
        node("Det", ["r"], "d", "/head/det"),
        node("Reshape", ["d", "shape"], "per channel", "reshape"),
        node("Add", ["r", "per channel"], "mixed", "add"),
    ]
    nodes = [
        node("Conv", ["x", "w1"], "c", "conv1", pads=[1] * 4),
        node("Relu", ["c"], "r", "relu1"),
        *(detour if split else []),
        node("Conv", ["mixed" if split else "r", "w2"], "y", "conv2", pads=[1] * 4),
    ]
    constants = {"w1": weights(4, 3, 3, 3), "w2": weights(4, 4, 3, 3), "shape": np.array([1, 4, 1, 1])}
    return save_model(path, nodes, [tensor("x", [1, 3, 4, 4])], [tensor("y", [1, 4, 4, 4])], constants)


def qdq_model(folder, *, split):
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    samples = ({"x": x} for x in np.random.default_rng(0).uniform(-1, 1, (16, 1, 3, 4, 4)).astype(np.float32))
    reader = type("Reader", (CalibrationDataReader,), {"get_next": lambda self: next(samples, None)})()
    unsigned = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
    quantize_static(float_model(folder / "float.onnx", split=split), folder / "qdq.onnx", reader, **unsigned)
    return folder / "qdq.onnx"
