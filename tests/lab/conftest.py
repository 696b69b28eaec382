import pytest

from tests.support.models import conv_net
from tests.support.witness import Witness


@pytest.fixture
def write_suite(tmp_path):
    """Beside a.onnx and b.onnx, and away from the working folder."""
    conv_net(tmp_path / "a.onnx")
    conv_net(tmp_path / "b.onnx", seed=7)

    def write(text, name="nightly.yaml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def witness(tmp_path):
    witness = Witness(tmp_path / "witness")
    yield witness
    witness.go_on()
    assert witness.overlaps == []
