"""The `inference_engine` API, on the real OpenVINO 2021.4 under Python 3.6."""

import platform
import shutil
import subprocess
import sys
import tempfile

import pytest

import ranon
from tests.rig.pythons import find_python
from tests.rig.roots import rig_cache
from tests.support.models import conv_net
from tests.support.needs import missing


@pytest.fixture(scope="module")
def old_board():
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("OpenVINO 2021 has wheels only for x86-64")
    python, site = find_python("3.6"), rig_cache() / "openvino-2021.4.2"
    if not site.exists():
        scratch = tempfile.mkdtemp(dir=rig_cache())
        wheels = "--python-version 3.6 --only-binary :all: --platform manylinux2014_x86_64 --platform manylinux1_x86_64"
        command = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-compile",
            "--target",
            scratch,
            *wheels.split(),
        ]
        if subprocess.run([*command, "openvino==2021.4.2"], capture_output=True).returncode:
            shutil.rmtree(scratch)
            missing("the package index does not serve openvino 2021.4.2")
        shutil.move(scratch, site)
    return {"python": python, "env": {"PYTHONPATH": str(site)}}


def test_it_runs_reshapes_profiles_and_sees_a_silent_fallback(tmp_path, old_board):
    model = conv_net(tmp_path / "net.onnx", batch="N")
    quick = {"runtime": "openvino", "iterations": 20, "shape": "image=2x3x32x32", "precision": "fp32"}
    with ranon.connect(sysroot=str(tmp_path), **old_board) as board:
        plain = board.run(model, profile=True, threads=1, **quick)
        auto = board.run(model, option={"device": "AUTO:GPU,CPU", "CACHE_DIR": ""}, profile=False, **quick)
    assert (plain.runtime.version, plain.verdict, plain.precision) == ("2021.4.2", "cpu", "fp32")
    assert (plain.outputs.status, plain.conditions["inference_num_threads"]) == ("match", "1")
    assert next(layer for layer in plain.layers if layer.name == "conv1").time_ms is not None
    assert (auto.verdict, auto.exit_status) == ("none", 1)
