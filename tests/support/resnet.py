"""ResNets as torch.onnx.export writes torchvision's: the same node names, with batch norm folded in.

Each maps `input` (batch x 3 x size x size) to `output` (batch x 1000).
"""

import json

import numpy as np

from tests.support.hub import hub_file
from tests.support.models import node, save_model, tensor

_BATCH_NORM_EPSILON = 1e-5


class _Pretrained:
    """The weights of timm/resnet18.a1_in1k (Apache-2.0, by Ross Wightman)."""

    def __init__(self):
        content = hub_file("timm/resnet18.a1_in1k", "model.safetensors").read_bytes()
        start = 8 + int.from_bytes(content[:8], "little")
        self._header, self._data = json.loads(content[8:start]), memoryview(content)[start:]

    def _read(self, name):
        entry = self._header[name]
        return np.frombuffer(self._data[slice(*entry["data_offsets"])], "<f4").reshape(entry["shape"])

    def conv(self, module, shape, ends_block):
        norm = module.replace("conv", "bn").replace("downsample.0", "downsample.1")
        gain = self._read(f"{norm}.weight") / np.sqrt(self._read(f"{norm}.running_var") + _BATCH_NORM_EPSILON)
        bias = self._read(f"{norm}.bias") - self._read(f"{norm}.running_mean") * gain
        return self._read(f"{module}.weight") * gain.reshape(-1, 1, 1, 1), bias

    def classifier(self, shape):
        return self._read("fc.weight"), self._read("fc.bias")


class _Random:
    """Synthetic weights, scaled so that activations stay near 1 at any depth."""

    def __init__(self, seed):
        self._rng = np.random.default_rng(seed)

    def _layer(self, shape, gain):
        weight = self._rng.standard_normal(shape, np.float32) * np.float32(gain / np.sqrt(np.prod(shape[1:])))
        return weight, self._rng.standard_normal(shape[0], np.float32) * np.float32(0.01)

    def conv(self, module, shape, ends_block):
        return self._layer(shape, 0.3 if ends_block else 1.0 if "downsample" in module else 1.4)

    def classifier(self, shape):
        return self._layer(shape, 1.0)


class _Builder:
    def __init__(self, source):
        self.source, self.nodes, self.constants = source, [], {}

    def add(self, scope, op, inputs, **attributes):
        name = f"{scope}/{op}"
        self.nodes.append(node(op, inputs, f"{name}_output_0", name=name, **attributes))
        return f"{name}_output_0"

    def conv(self, scope, module, value, shape, stride, ends_block=False):
        names, kernel = [f"{module}.weight", f"{module}.bias"], shape[-1]
        self.constants.update(zip(names, self.source.conv(module, shape, ends_block), strict=True))
        window = {"kernel_shape": [kernel] * 2, "pads": [kernel // 2] * 4, "strides": [stride] * 2}
        return self.add(scope, "Conv", [value, *names], dilations=[1, 1], group=1, **window)

    def block(self, module, value, channels, convs):
        """`convs` holds the width, kernel and stride of each convolution."""
        scope, main, width = f"/{module.split('.')[0]}/{module}", value, channels
        for index, (wider, kernel, stride) in enumerate(convs):
            name, last = f"conv{index + 1}", index == len(convs) - 1
            main = self.conv(
                f"{scope}/{name}", f"{module}.{name}", main, (wider, width, kernel, kernel), stride, last
            )
            width = wider
            if not last:
                main = self.add(f"{scope}/relu{f'_{index}' if index else ''}", "Relu", [main])
        stride = max(conv[2] for conv in convs)
        if width != channels or stride > 1:
            shortcut = f"{scope}/downsample/downsample.0"
            value = self.conv(shortcut, f"{module}.downsample.0", value, (width, channels, 1, 1), stride)
        return self.add(f"{scope}/relu_{len(convs) - 1}", "Relu", [self.add(scope, "Add", [main, value])])


def _resnet(path, source, depths, block, batch, size, options):
    net, channels = _Builder(source), 64
    value = net.add("/relu", "Relu", [net.conv("/conv1", "conv1", "input", (channels, 3, 7, 7), 2)])
    value = net.add("/maxpool", "MaxPool", [value], kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for stage, depth in enumerate(depths):
        for index in range(depth):
            convs = block(64 << stage, 2 if stage and not index else 1)
            value, channels = net.block(f"layer{stage + 1}.{index}", value, channels, convs), convs[-1][0]
    value = net.add("", "Flatten", [net.add("/avgpool", "GlobalAveragePool", [value])], axis=1)
    names = ["fc.weight", "fc.bias"]
    net.constants.update(zip(names, source.classifier((1000, channels)), strict=True))
    net.nodes.append(node("Gemm", [value, *names], "output", name="/fc/Gemm", alpha=1.0, beta=1.0, transB=1))
    inputs, outputs = [tensor("input", [batch, 3, size, size])], [tensor("output", [batch, 1000])]
    return save_model(path, net.nodes, inputs, outputs, net.constants, **options)


def resnet18(path, *, pretrained=True, batch=1, size=224, seed=0, **options):
    """49 nodes. The pretrained weights are downloaded; the test is skipped where they cannot be."""

    def basic(width, stride):
        return [(width, 3, stride), (width, 3, 1)]

    return _resnet(
        path, _Pretrained() if pretrained else _Random(seed), (2, 2, 2, 2), basic, batch, size, options
    )


def resnet50(path, *, batch=1, size=224, seed=0, **options):
    """122 nodes, with random weights."""

    def bottleneck(width, stride):
        return [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]

    return _resnet(path, _Random(seed), (3, 4, 6, 3), bottleneck, batch, size, options)
