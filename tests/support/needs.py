"""What a test needs from the machine. A missing part skips the test, except in CI, where it fails."""

import os
import shutil
from pathlib import Path

import pytest

_PUBLISHED = Path(__file__).parents[3] / "shared" / "vendors"


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide this: {reason}")
    pytest.skip(reason)


def program(name, package):
    """The path of a program from the Debian package `package`."""
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"]))
    return path or missing(f"{name} is not installed (Debian package {package})")


def published_sample(vendor, name):
    """Output that owners of real hardware published. It is not ours to ship, so it may be absent anywhere."""
    path = _PUBLISHED / vendor / "samples" / name
    if not path.parent.is_dir():
        pytest.skip(f"the published {vendor} samples are not beside this checkout")
    return path
