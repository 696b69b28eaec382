"""Synthetic quantized networks, their float twins in ONNX, and synthetic designs."""

import json

import numpy as np

from tests.standins.dpu import compilers, elf_writer
from tests.support.models import node, save_model, tensor

FINGERPRINT = 0x101000016010407


def layer(name, source, inputs, outputs, kernel=1, relu=0, **more):
    rng = np.random.default_rng(sum(name.encode()))
    limit = 96 // kernel
    weights = rng.integers(-limit, limit, outputs * kernel * kernel * inputs).tolist()
    bias = rng.integers(-20, 20, outputs).tolist()
    fields = {"name": name, "from": source, "kernel": kernel, "relu": relu, "wpos": 7, "opos": 5}
    return fields | {"weights": weights, "bias": bias, **more}


def detector():
    """Three outputs, as YOLO has."""
    heads = [layer(f"head_{depth}", "stem", 8, depth) for depth in (4, 5, 7)]
    return {"shape": [6, 10, 3], "ipos": 6, "layers": [layer("stem", "input", 3, 8, 3, relu=1), *heads]}


def classifier():
    layers = [layer("hidden", "input", 6, 8, relu=1), layer("logits", "hidden", 8, 5)]
    return {
        "shape": [1, 1, 6],
        "ipos": 6,
        "layers": layers,
        "tail": [["squeeze", "Squeeze"], ["prob", "Softmax"]],
    }


def split_net(op="tanh"):
    layers = [layer("first", "input", 3, 8, 3, after=op), layer("second", "first", 8, 4)]
    return {"shape": [6, 10, 3], "ipos": 6, "layers": layers}


def save_quantized(path, net):
    """It begins as a GraphDef does, and bears the attribute that Xilinx's quantizer adds."""
    path.write_bytes(b"\n\x04opos\0" + json.dumps(net).encode())
    return path


def save_elf(path, net, kernel, cpu_arch="arm32", **dpu):
    sections = elf_writer.kernel_sections(net, net["layers"], elf_writer.configuration(**dpu))
    path.write_bytes(elf_writer.elf_file(kernel, sections, cpu_arch))
    return path


def save_xmodel(path, net, fingerprint=FINGERPRINT):
    return save_quantized(path, compilers.compiled_graph(net, fingerprint))


def save_onnx(path, net):
    """Channels first, as PyTorch exports."""
    height, width, channels = net["shape"]
    nodes, constants, made, outputs = [], {}, {"input": "image"}, []
    for one in net["layers"]:
        name, side, depth = one["name"], one["kernel"], len(one["bias"])
        weights = np.reshape(one["weights"], (depth, side, side, -1)).transpose(0, 3, 1, 2)
        constants[f"{name}.w"] = (weights / 2 ** one["wpos"]).astype(np.float32)
        constants[f"{name}.b"] = np.float32(one["bias"]) / 2 ** one["wpos"]
        nodes.append(node("Conv", [made[one["from"]], f"{name}.w", f"{name}.b"], name, pads=[side // 2] * 4))
        for op in ["Relu"] * one["relu"] + ["Tanh"] * ("after" in one):
            nodes.append(node(op, nodes[-1].output, f"{name}.{op}"))
        made[name] = nodes[-1].output[0]
        if all(other["from"] != name for other in net["layers"]):
            outputs.append(tensor(made[name], [1, depth, height, width]))
    if "tail" in net:
        for name, op in net["tail"]:
            nodes.append(node("Flatten" if op == "Squeeze" else op, nodes[-1].output, name))
        outputs = [tensor(name, [1, depth * height * width])]
    return save_model(path, nodes, [tensor("image", [1, channels, height, width])], outputs, constants)


def hwh_text(size=1152, family="zynq", ip=("dpu_eu", "3.0"), **changes):
    pixels, ins, outs = elf_writer.PARALLELISM[size]
    values = {
        "ARCH_PP": pixels,
        "ARCH_ICP": ins,
        "ARCH_OCP": outs,
        "VER_TARGET": "0x140",
        "ARCH_IMG_BKGRP": 2,
    }
    values |= (
        dict.fromkeys(["LOAD_AUGM", "CONV_LEAKYRELU", "CONV_RELU6", "POOL_AVERAGE", "DWCV_ENA"], 1) | changes
    )
    relu = "ReLU + LeakyReLU + ReLU6" if values["CONV_LEAKYRELU"] else "ReLU + ReLU6"
    values.setdefault(
        "DNNDK_PRINT", f"Number of DPU Cores:1;Arch of DPU:B{size};RAM Usage:Low;ReLU Type:{relu}"
    )
    parameters = "".join(f'<PARAMETER NAME="{name}" VALUE="{value}"/>\n' for name, value in values.items())
    return f"""<?xml version="1.0" encoding="UTF-8" standalone="no" ?>
<EDKSYSTEM VIVADOVERSION="2031.1">
<SYSTEMINFO ARCH="{family}" DEVICE="7z999"/>
<MODULES>
<MODULE INSTANCE="dpu_clock" MODTYPE="clk_wiz"/>
<MODULE HWVERSION="{ip[1]}" INSTANCE="engine" MODTYPE="{ip[0]}">
<PARAMETERS>
{parameters}</PARAMETERS>
<PORTS><PORT CLKFREQUENCY="90000000" NAME="m_axi_dpu_aclk"/></PORTS>
</MODULE>
</MODULES>
</EDKSYSTEM>
"""


def save_hwh(path, **design):
    path.write_text(hwh_text(**design))
    return path
