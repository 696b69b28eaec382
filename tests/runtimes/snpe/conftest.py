import os
import shutil
import tempfile

import numpy as np
import pytest

from tests.standins.snpe.sdk import make_dlc, make_dmesg, make_rb5, make_sdk

FIRST, SECOND = "1.50.0.2622", "2.26.0.240828"


@pytest.fixture(scope="session")
def sdks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdks")
    return {1: make_sdk(folder, FIRST), 2: make_sdk(folder, SECOND)}


@pytest.fixture(autouse=True)
def no_sdk(monkeypatch):
    for name in ("SNPE_ROOT", "QAIRT_SDK_ROOT", "QNN_SDK_ROOT", "RANON_TOOL_PREFIX"):
        monkeypatch.delenv(name, raising=False)


class Lab:
    """A stand-in SDK on the host, and the options that make any board of the tests look like an RB5."""

    def __init__(self, folder, sdks, monkeypatch):
        self.folder, self._sdks, self._monkeypatch = folder, sdks, monkeypatch
        self.sysroot, self.kmsg, self._calls = (
            make_rb5(folder / "rb5"),
            make_dmesg(folder / "bin"),
            folder / "calls",
        )
        self._calls.touch()
        self.use_sdk(2)

    def use_sdk(self, major):
        self.version = FIRST if major == 1 else SECOND
        self._monkeypatch.setenv("SNPE_ROOT", str(self._sdks[major]))

    def options(self, **env):
        path = f"{self.folder / 'bin'}:{os.environ['PATH']}"
        env = {"PATH": path, "STANDIN_KMSG": self.kmsg, "STANDIN_CALLS": self._calls, **env}
        return {"sysroot": str(self.sysroot), "env": [f"{key}={value}" for key, value in env.items()]}

    def arguments(self, **env):
        return ["--sysroot", self.sysroot, *(f"--env={pair}" for pair in self.options(**env)["env"])]

    @property
    def calls(self):
        return self._calls.read_text().splitlines()

    def quantized(self, source, values=90, **options):
        """`values` is how many floats one line of the model's input list holds."""
        raws = [self.folder / f"calibration{n}.raw" for n in range(8)]
        for number, raw in enumerate(raws):
            (np.random.default_rng(number).standard_normal(values) * 1.5).astype("<f4").tofile(raw)
        return make_dlc(source, self.version, "\n".join(map(str, raws)), **options)


@pytest.fixture(scope="module")
def shared_agent():
    """Installing and starting an agent costs more than most of these tests do."""
    folder = tempfile.mkdtemp(prefix="ranon-test-")
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def lab(tmp_path, sdks, shared_agent, ranon_home, monkeypatch):
    monkeypatch.setenv("RANON_AGENT_HOME", f"{shared_agent}/agent")
    monkeypatch.setenv("RANON_LOCK_DIR", shared_agent)
    monkeypatch.chdir(tmp_path)
    return Lab(tmp_path, sdks, monkeypatch)
