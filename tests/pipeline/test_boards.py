"""The main job, on real servers and real models."""

import pytest

import ranon as api
from tests.rig.pythons import find_python
from tests.support.cli import ranon
from tests.support.hub import minilm
from tests.support.models import conv_net
from tests.support.resnet import resnet18

QUICK = {"iterations": 2, "warmup": 0}


@pytest.fixture(scope="session")
def resnet(tmp_path_factory):
    return resnet18(tmp_path_factory.mktemp("models") / "resnet18.onnx", size=64)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", ["openssh_board", "dropbear_board", "adb_board", "aarch64_board"])
def test_pretrained_models_match_and_a_repeat_sends_nothing(request, resnet, kind):
    board = request.getfixturevalue(kind)
    board.on_login("echo 'Welcome to the board'; echo 'stty: not a tty' >&2; printf 'no newline'")
    with api.connect(board.address) as connected:
        text = connected.run(minilm(), shape={"input_ids": "1x8"}, **QUICK)
        image, repeat = connected.run(resnet, **QUICK), connected.run(resnet, **QUICK)
    for result in (text, image, repeat):
        assert (result.status, result.verdict, result.outputs.status) == ("ok", "cpu", "match"), (
            result.findings
        )
        assert result.latency_ms.count == 2
    assert text.board.arch == ("aarch64" if kind == "aarch64_board" else "x86_64")
    assert text.transfer.sent_bytes > minilm().stat().st_size
    assert repeat.transfer.sent_bytes == 0


@pytest.mark.parametrize("kind", ["old_adb_board", "remote_adb_board"])
def test_other_ways_to_adb(request, conv_model, kind):
    board = request.getfixturevalue(kind)
    result = ranon("run", conv_model, *board.arguments, "--iterations", 5, "--json").record
    assert result["outputs"]["status"] == "match"


@pytest.mark.timeout(600)
def test_a_bare_python_36_is_given_a_runtime_and_refuses_a_newer_model_clearly(
    openssh_board, conv_model, tmp_path
):
    openssh_board.use_python(find_python("3.6"))
    with api.connect(openssh_board.address) as board:
        result = board.run(conv_model, **QUICK)
        too_new = board.run(conv_net(tmp_path / "new.onnx", ir_version=10), **QUICK)
    assert (result.board.python[:4], result.runtime.version, result.outputs.status) == (
        "3.6.",
        "1.10.0",
        "match",
    )
    assert (too_new.status, too_new.exit_status, too_new.verdict) == ("failed", 1, None)
    assert "IR version 10" in too_new.findings[0].message
    assert "ir_version = 8" in too_new.findings[0].fix


def test_the_agent_serves_armv7l_where_no_wheel_does(armhf_board, conv_model):
    report = ranon("doctor", armhf_board.address, "--json").record
    assert (report["board"]["arch"], report["accelerators"]) == ("armv7l", [])
    refused = ranon("run", conv_model, *armhf_board.arguments, status=3)
    assert "lacks onnxruntime" in refused.stderr


def test_a_board_without_python_is_told_so(openssh_board):
    openssh_board.use_python(None)
    (openssh_board.bin / "sh").symlink_to("/bin/sh")
    openssh_board.setenv(PATH=openssh_board.bin)
    assert "no Python 3.6 or later" in ranon("doctor", openssh_board.address, status=3).stderr
