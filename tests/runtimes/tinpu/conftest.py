import os
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from ranon.records.observer import Observer
from ranon.workflows.compile import compile_model, make_compile_request
from tests.runtimes.tinpu import models
from tests.standins.ti import install_tool, install_toolchain
from tests.standins.ti.launchpad import LaunchPad
from tests.support.needs import program


def _use_toolchain(patch, root):
    for name, package in (("clang", "clang"), ("ld.lld", "lld"), ("ar", "binutils")):
        program(name, package)
    folder, variables = install_toolchain(root)
    for name, value in {**variables, "PATH": f"{folder}:{os.environ['PATH']}"}.items():
        patch.setenv(name, value)


@pytest.fixture
def toolchain(tmp_path, monkeypatch):
    _use_toolchain(monkeypatch, tmp_path / "ti")
    return tmp_path / "ti"


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """One model, compiled once for the NPU."""
    root = tmp_path_factory.mktemp("built")
    with pytest.MonkeyPatch.context() as patch:
        _use_toolchain(patch, root / "ti")
        patch.setenv("RANON_HOME", str(root / "home"))
        model = models.pointwise(root / "net.onnx")
        done = compile_model(make_compile_request("f28p55", model=model), root / "out", None, Observer())
    assert done.status == "ok", done.findings
    return SimpleNamespace(
        model=model, folder=root / "out", image=root / "out/firmware.out", compilation=done
    )


@pytest.fixture
def plug(monkeypatch):
    """`plug(serial)` connects a LaunchPad to this PC, which has DSLite."""
    root = Path(tempfile.mkdtemp(prefix="xds-", dir="/tmp"))  # Short, for its sockets.
    install_tool(root / "bin", "DSLite", root)
    monkeypatch.setenv("PATH", f"{root / 'bin'}:{os.environ['PATH']}")

    with ExitStack() as stack:
        yield lambda serial="CL850001": stack.enter_context(closing(LaunchPad(root, serial)))
    shutil.rmtree(root)


@pytest.fixture
def pad(plug):
    return plug()
