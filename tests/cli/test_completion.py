"""The script that `ranon completion bash` prints, run by a real bash."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from ranon.board.inventory import inventory_path
from tests.support.cli import ranon
from tests.support.needs import program

# compopt works only while readline is completing, so this one prints what it was asked.
ASK = """
compopt() {{ echo "<$2>"; }}
eval "$(ranon completion bash)"
COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
$(complete -p ranon | sed 's/.*-F \\([^ ]*\\).*/\\1/') ranon
printf '%s\\n' "${{COMPREPLY[@]}}"
"""


def offered(line):
    script = ASK.format(words=shlex.join(["ranon", *line.split(" ")]))
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run([program("bash", "bash"), "-c", script], env=env, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.stdout.split()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("bis", ["bisect"]),
        ("run m.onnx --iter", ["--iterations"]),
        ("run m.onnx --device cpu,dl", ["cpu,dla0", "cpu,dla1"]),
        ("run m.onnx --require ", ["full", "any"]),
        ("check m.onnx --target jetson", ["jetson-orin", "jetson-xavier"]),
        ("runs show l", ["last"]),
        ("report l", ["last"]),
        ("report su", ["suite:last"]),
        # As bash splits --device=ds and sim://jetson-o.
        ("run m.onnx --device = ds", ["dsp"]),
        ("run m.onnx --require =", ["full", "any"]),
        ("run --device = dsp m.onnx --on sim : //jetson-o", ["//jetson-orin"]),
        ("report suite :", ["last"]),
        ("run ", ["<default>"]),
        ("explain ", ["<default>"]),
    ],
)
def test_bash_is_offered(line, words):
    assert offered(line) == words


def test_boards_come_from_the_inventory_and_a_broken_one_offers_none():
    ranon("board", "add", "orin-07", "sim://jetson-orin")
    assert offered("run m.onnx --on or") == ["orin-07"]
    inventory_path().write_text("boards: [")
    assert offered("doctor or") == []
