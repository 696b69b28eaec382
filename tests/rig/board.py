"""What every board of the rig has in common."""

import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from shlex import quote

from tests.rig.link import Link


class Board:
    address: str
    link: Link
    via = None

    def __init__(self):
        self.env = {}
        self.cleanup = ExitStack()
        # Short, since Unix sockets live below it, and open to a non-root login.
        self.folder = Path(tempfile.mkdtemp(prefix="rig-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self.home, self.bin, self.lock_dir = (self.folder / name for name in ("home", "bin", "locks"))
        for folder in (self.home, self.bin, self.lock_dir):
            folder.mkdir()
        self.lock_dir.chmod(0o1777)
        self.agent_home = self.home / "agent"
        self.profile = self.folder / "profile"
        self.profile.write_text(f"cd {quote(str(self.home))}\n")
        self.setenv(
            HOME=self.home,
            PATH=f"{self.bin}:/usr/bin:/bin",
            RANON_AGENT_HOME=self.agent_home,
            RANON_LOCK_DIR=self.lock_dir,
            ORT_DISABLE_TELEMETRY=1,
        )
        self.use_python(sys.executable)

    @property
    def arguments(self):
        return ["--on", self.address, *(["--via", self.via] if self.via else [])]

    def on_login(self, line):
        with self.profile.open("a") as profile:
            profile.write(line + "\n")

    def setenv(self, **variables):
        for name, value in variables.items():
            self.on_login(f"export {name}={quote(str(value))}")

    def add_to_path(self, folder):
        self.on_login(f'PATH={quote(str(folder))}:"$PATH"')

    def use_python(self, path):
        """None leaves the system's own. A script, because a link would lose the virtual environment."""
        script = self.bin / "python3"
        script.unlink(missing_ok=True)
        if path:
            script.write_text(f'#!/bin/sh\nexec {quote(os.fspath(path))} "$@"\n')
            script.chmod(0o755)

    def open_link(self, dial, **options):
        link = Link(dial, **options)
        self.cleanup.callback(link.close)
        return link
