import os

import pytest

from tests.standins.dpu import boards, models


@pytest.fixture(scope="session")
def native_library(tmp_path_factory):
    return boards.build_library(tmp_path_factory.mktemp("n2cube"), arm=False)


@pytest.fixture
def dnndk(tmp_path, native_library):
    return boards.DnndkBoard(tmp_path / "board", native_library)


@pytest.fixture
def tool_calls(tmp_path, monkeypatch):
    """Puts the stand-in compilers on the PATH, and gives what they were called with so far."""
    log = boards.install_compilers(tmp_path / "tools")
    monkeypatch.setenv("PATH", f"{log.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("RANON_TOOL_PREFIX", raising=False)
    return lambda: log.read_text().splitlines()


@pytest.fixture
def hwh(tmp_path):
    return models.save_hwh(tmp_path / "my design.hwh")
