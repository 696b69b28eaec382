"""What a runner would find: its Python, and which modules and programs are there. Imports none of them."""

import importlib.util
import json
import os
import re
import shutil
import struct
import sys
from typing import Dict, List

from ranon_agent.home import Plain

_RECORD = re.compile(r"(\w+)-(\d[^-]*)(?:-.*)?\.(?:dist|egg)-info")


def _glibc_version() -> str:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2]
    except (OSError, ValueError):
        return ""


def _distributions_beside(module: str) -> Dict[str, str]:
    spec = importlib.util.find_spec(module)
    assert spec
    location = next(iter(spec.submodule_search_locations or []), spec.origin or "")
    folder = os.path.dirname(location)
    records = map(_RECORD.fullmatch, sorted(os.listdir(folder)) if os.path.isdir(folder) else [])
    return {
        m.group(1).lower(): m.group(2) for m in records if m and m.group(1).lower().startswith(module.lower())
    }


def describe_interpreter(modules: List[str], programs: List[str]) -> Plain:
    found = {name: _distributions_beside(name) for name in modules if importlib.util.find_spec(name)}
    paths = {name: shutil.which(name) for name in programs}
    glibc = _glibc_version()
    return {
        "python": {
            "path": sys.executable,
            "version": ".".join(map(str, sys.version_info[:3])),
            "implementation": sys.implementation.name,
            "bits": struct.calcsize("P") * 8,
            "libc": "glibc" if glibc else "",
            "libc_version": glibc,
        },
        "modules": {name: known.get(name) or next(iter(known.values()), "") for name, known in found.items()},
        "distributions": {name: version for known in found.values() for name, version in known.items()},
        "programs": {name: path for name, path in paths.items() if path},
    }


def main() -> None:
    print("\n" + json.dumps(describe_interpreter(*json.loads(sys.argv[1]))))
