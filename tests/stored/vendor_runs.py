"""A run on each vendor's runtime, for its evidence. All but OpenVINO's are synthetic: they come from stand-ins."""

import os

import pytest

import ranon
from tests.runtimes.snpe.conftest import SECOND, Lab
from tests.runtimes.tensorrt import models as jetson_models
from tests.runtimes.tinpu import models as ti_models
from tests.standins.dpu import models as dpu_models
from tests.standins.dpu.boards import VartBoard
from tests.standins.jetson.board import Jetson
from tests.standins.snpe.sdk import image_net, make_sdk
from tests.standins.ti.desk import plugged_in, use_toolchain
from tests.support.models import conv_net


def tensorrt(folder, patch):
    jetson = Jetson.create(folder / "root", folder / "bin")
    board = {"sysroot": str(jetson.root), "env": [f"PATH={folder / 'bin'}:{os.defpath}"]}
    return ranon.run(jetson_models.all_on_dla(folder), device="dla0", iterations=5, **board)


def snpe(folder, patch):
    lab = Lab(folder, {2: make_sdk(folder, SECOND)}, patch)
    source = image_net(folder / "net.onnx")
    return ranon.run(lab.quantized(source), reference=source, device="dsp", iterations=5, **lab.options())


def dpu(folder, patch):
    model = dpu_models.save_xmodel(folder / "net.xmodel", dpu_models.detector(), dpu_models.FINGERPRINT)
    reference = dpu_models.save_onnx(folder / "net.onnx", dpu_models.detector())
    return ranon.run(model, reference=reference, iterations=5, **VartBoard(folder / "board").options)


def tinpu(folder, patch):
    use_toolchain(patch, folder / "ti")
    with plugged_in(patch) as plug, ranon.connect((pad := plug()).address, sysroot=str(pad.root)) as board:
        return board.run(ti_models.pointwise(folder / "net.onnx"), iterations=5, option=["reply_timeout=30s"])


def openvino(folder, patch):
    return ranon.run(conv_net(folder / "net.onnx"), runtime="openvino", device="cpu", iterations=5)


def vendor_runs(work):
    """Each runtime's name, with its stored result."""
    for make in (tensorrt, snpe, dpu, tinpu, openvino):
        (folder := work / make.__name__).mkdir()
        with pytest.MonkeyPatch.context() as patch:
            yield make.__name__, make(folder, patch)
