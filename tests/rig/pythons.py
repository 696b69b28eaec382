"""Other versions of Python, for the agent's tests."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.rig.roots import rig_cache
from tests.support.needs import missing


def _output(*command):
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""


def _candidates(version):
    yield shutil.which(f"python{version}")
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from pyenv.glob(f"versions/{version}.*/bin/python")
    yield rig_cache() / f"python{version}/bin/python"  # Where .ci/run puts one.
    yield _output("uv", "python", "find", "--no-project", "--system", version)


@functools.cache
def look_for_python(version):
    """The interpreter's own path, or None. Each candidate is run, since a pyenv shim may lead nowhere."""
    ask = "import sys; print('%d.%d ' % sys.version_info[:2] + sys.executable)"
    for candidate in filter(None, _candidates(version)):
        found, _, path = _output(candidate, "-c", ask).partition(" ")
        if found == version:
            return path
    return None


def find_python(version):
    """The path of a Python such as "3.6", from the PATH, pyenv or uv."""
    return look_for_python(version) or missing(f"Python {version} is not installed (try pyenv or uv)")


if __name__ == "__main__":
    print(look_for_python(sys.argv[1]) or sys.exit(f"Python {sys.argv[1]} is not installed."))
