"""What the host must know of a board before it sends SNPE there. The answer is one line of JSON."""

import glob
import json
import os
import re
import subprocess
import sys
from typing import Dict, List, Optional

from ranon_agent.blobs import sha256_of
from ranon_agent.home import Plain

_LIBC = ("/lib/libc.so.6", "/lib64/libc.so.6", "/lib/*-linux-gnu*/libc.so.6")


def output_of(*argv: str) -> Optional[str]:
    """None where the program is missing or fails."""
    try:
        done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.decode(errors="replace")


def _glibc() -> Optional[str]:
    """The system's, which is not this Python's where ranon brought that along. glibc says so when run."""
    libraries = [(path,) for pattern in _LIBC for path in sorted(glob.glob(pattern))]
    for argv in [("getconf", "GNU_LIBC_VERSION"), *libraries]:
        match = re.search(r"(?:glibc|release version) (\d+\.\d+)", output_of(*argv) or "")
        if match:
            return match.group(1)
    return None


def _abi(loaders: List[str]) -> Plain:
    properties = re.findall(
        r"(?m)^\[(ro\.(?:product|build)\.[\w.]+|ro\.serialno)\]: \[(.*)\]", output_of("getprop") or ""
    )
    return {
        "loaders": [path for path in loaders if os.access(path, os.X_OK)],
        "glibc": _glibc(),
        "properties": dict(properties),
    }


def _hashes(sysroot: str, patterns: List[str]) -> Dict[str, Optional[str]]:
    paths = sorted(path for pattern in patterns for path in glob.glob(glob.escape(sysroot) + pattern))
    return {
        path[len(sysroot) :]: sha256_of(path) if os.access(path, os.R_OK) else None
        for path in paths
        if os.path.isfile(path)
    }


def main() -> None:
    question, *arguments = sys.argv[1:]
    print("\n" + json.dumps(_abi(arguments) if question == "abi" else _hashes(arguments[0], arguments[1:])))
