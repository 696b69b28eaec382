"""A program in a real terminal: a tmux server of its own, which a test types into and reads."""

import re
import shlex
import subprocess
import tempfile

from tests.support.jobs import wait_until
from tests.support.needs import program


class Tmux:
    def __init__(self, command, width=80, height=24):
        self._folder = tempfile.TemporaryDirectory(prefix="tmux-", dir="/tmp")
        self._tmux = [program("tmux", "tmux"), "-u", "-f", "/dev/null", "-S", f"{self._folder.name}/socket"]
        # readline exports them to this process's children, which would then miss a change of size.
        script = f'unset COLUMNS LINES; {shlex.join(map(str, command))}; echo "exit status $?"; read -r line'
        self._run("new-session", "-d", "-x", width, "-y", height, "sh", "-c", script)

    def _run(self, *arguments):
        command = [*self._tmux, *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout

    def screen(self, *options):
        return self._run("capture-pane", "-p", *options)

    def press(self, *keys):
        self._run("send-keys", *keys)

    def resize(self, width, height):
        self._run("resize-window", "-x", width, "-y", height)

    def wait_for(self, pattern):
        """The screen, once the regular expression matches it."""
        try:
            found = wait_until(lambda: re.search(pattern, self.screen(), re.MULTILINE), pattern, every_s=0.25)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.screen()}") from None
        return found.string

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._run("kill-server")
        self._folder.cleanup()
