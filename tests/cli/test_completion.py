"""The Tab key, pressed in real shells that were set up as `ranon completion --help` says."""

import os
import sys
from pathlib import Path

import pexpect
import pytest

from ranon.board.inventory import inventory_path
from tests.support.needs import program
from tests.support.stored import invoke

SHELLS = {
    "bash": (["--norc", "--noprofile"], 'eval "$(ranon completion bash)"'),
    "zsh": (["-f"], 'bindkey -e; autoload compinit; compinit -uD; eval "$(ranon completion zsh)"'),
    "fish": (["--no-config", "--private"], "ranon completion fish | source"),
}
TO_LINE_START = "\x01"
# The words can arrive one by one, so a newline marks the last.
PRINT_WORDS = """sh -c 'printf "%s|" "$@"; echo' sh"""


@pytest.fixture(params=SHELLS)
def completed(request, tmp_path):
    """Types a line and Tab, and gives the words that the command would then get."""
    flags, set_up = SHELLS[request.param]
    folder = tmp_path / "work"
    (folder / "models").mkdir(parents=True)
    for name in ("models/net.onnx", "my net.onnx", "build.log"):
        (folder / name).touch()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "HOME": str(tmp_path), "TERM": "xterm"}
    shell = pexpect.spawn(
        program(request.param, request.param), flags, cwd=folder, env=env, encoding="utf-8", timeout=120
    )
    shell.setwinsize(24, 250)

    def after_tab(line):
        shell.send(f"ranon {line}\t{TO_LINE_START}{PRINT_WORDS} \r")
        shell.expect(r"ranon\|([^\r\n\x1b]*)\|\r?\n")
        words = shell.match[1].split("|")
        assert "Traceback" not in shell.before
        assert "Error" not in shell.before
        shell.sendline("printf '%s?' ready")
        shell.expect_exact("ready?")
        return words

    shell.sendline(f"{set_up}; printf '%s?' ready")
    shell.expect_exact("ready?")
    yield after_tab
    shell.close(force=True)


WORDS = {
    "bis": "bisect",
    "run m.onnx --iter": "--iterations",
    "run m.onnx --device cpu,ds": "cpu,dsp",
    "run m.onnx --device=ds": "--device=dsp",
    "run m.onnx --require f": "full",
    "run --device=dsp m.onnx --on sim://jetson-o": "sim://jetson-orin",
    "run m.onnx --on=sim://r": "--on=sim://rb5",
    "doctor --on sim://r": "sim://rb5",
    "check m.onnx --target jetson-x": "jetson-xavier",
    "runs show l": "last",
    "report su": "suite:last",
    "explain la": "last",
    "explain bui": "build.log",
    "run models/n": "models/net.onnx",
    "run my": "my net.onnx",
    "run m.onnx --inputs=bui": "--inputs=build.log",
    "completion z": "zsh",
    "run --option a=b --env=C=D models/n": "models/net.onnx",
    "board add --label a=b x sim://r": "sim://rb5",
    "compare last su": "suite:last",
    "lab status l": "last",
    "watch local -- zz": "zz",
    "runs list --since bui": "bui",
}


def test_tab_finishes_each_kind_of_word(completed):
    wanted = {line: [*line.split()[:-1], word] for line, word in WORDS.items()}
    assert {line: completed(line) for line in WORDS} == wanted


def test_boards_come_from_the_inventory_and_a_broken_one_offers_none(completed):
    invoke("board", "add", "orin-07", "sim://jetson-orin", "--label", "rack=left")
    assert completed("run m.onnx --on or")[-1] == "orin-07"
    assert [completed(f"doctor --select {typed}")[-1] for typed in ("ra", "rack=", "rack=l")] == [
        "rack=left"
    ] * 3
    assert completed("doctor --select=rack=l")[-1] == "--select=rack=left"
    inventory_path().write_text("boards: [")
    assert completed("doctor or")[-1] == "or"


def test_tab_right_after_watchs_dashes_prints_no_error(completed):
    assert completed("watch local -- ")[:3] == ["watch", "local", "--"]
