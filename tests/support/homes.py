"""Spares tests the cost of a new agent, where they prove nothing about its start."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def kept_folder():
    folder = Path(tempfile.mkdtemp(prefix="ranon-test-"))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def shared_home(ranon_home, kept_folder, monkeypatch):
    """One host folder, and one running `local` agent, for all tests that ask for this."""
    monkeypatch.setenv("RANON_HOME", str(kept_folder / "host"))
    monkeypatch.setenv("RANON_AGENT_HOME", str(kept_folder / "agent"))
    monkeypatch.setenv("RANON_LOCK_DIR", str(kept_folder))


@pytest.fixture
def preinstalled_board(openssh_board, kept_folder):
    """A new OpenSSH board that already has the agent's files and bytecode, from the first such board."""
    kept, own = kept_folder / "installed", openssh_board.agent_home / "agents"
    if kept.exists():
        shutil.copytree(kept, own)
    yield openssh_board
    if not kept.exists() and own.is_dir() and os.listdir(own):
        shutil.copytree(own, kept)
