"""Puts the stand-in tools and LaunchPads on the machine that a test runs on."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from tests.standins.ti import install_tool, install_toolchain
from tests.standins.ti.launchpad import LaunchPad
from tests.support.needs import program


def use_toolchain(patch, root):
    for name, package in (("clang", "clang"), ("ld.lld", "lld"), ("ar", "binutils")):
        program(name, package)
    folder, variables = install_toolchain(root)
    for name, value in {**variables, "PATH": f"{folder}:{os.environ['PATH']}"}.items():
        patch.setenv(name, value)


@contextlib.contextmanager
def plugged_in(monkeypatch):
    """Gives this PC DSLite, and yields a function that connects a LaunchPad to it."""
    root = Path(tempfile.mkdtemp(prefix="xds-", dir="/tmp"))  # Short, for its sockets.
    install_tool(root / "bin", "DSLite", root)
    monkeypatch.setenv("PATH", f"{root / 'bin'}:{os.environ['PATH']}")

    with contextlib.ExitStack() as stack:
        yield lambda serial="CL850001": stack.enter_context(contextlib.closing(LaunchPad(root, serial)))
    shutil.rmtree(root)
