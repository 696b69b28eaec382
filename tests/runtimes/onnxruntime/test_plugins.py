"""`--plugin`, with the real custom-op library of onnxruntime-extensions."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.rig.environments import python_with
from tests.support.cli import ranon
from tests.support.models import save_model, tensor

pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("shared_home")]

DOMAIN = "ai.onnx.contrib"


@pytest.fixture
def library():
    environment = Path(python_with("onnxruntime-extensions==0.15.2")).parents[1]
    return next(environment.glob("lib/*/site-packages/onnxruntime_extensions/_extensions_pydll*.so"))


def test_a_custom_op_runs_only_with_its_library(library, tmp_path):
    split = onnx.helper.make_node("NegPos", ["x"], ["negative", "positive"], domain=DOMAIN)
    path = save_model(
        tmp_path / "m.onnx", [split], [tensor("x", [3])], [tensor(n, [3]) for n in split.output]
    )
    model = onnx.load(path)
    model.opset_import.append(onnx.helper.make_opsetid(DOMAIN, 1))
    onnx.save(model, path)
    np.savez(tmp_path / "in.npz", x=np.float32([-2, 3, 5]))
    np.savez(tmp_path / "out.npz", negative=np.float32([-2, 0, 0]), positive=np.float32([0, 3, 5]))
    run = ["run", path, "--inputs", tmp_path / "in.npz", "--iterations", 5, "--json"]
    for check in ([], ["--expected", tmp_path / "out.npz"]):
        assert ranon(*run, "--plugin", library, *check).record["outputs"]["status"] == "match"
    assert "NegPos" in ranon(*run, status=1).stdout
