"""Puts the agent's dependencies, locked by hash in requirements.txt, into the wheel as one zip."""

import hashlib
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LOCK = Path(__file__).with_name("requirements.txt")
OUTPUT = Path(__file__).parent / "ranon_agent" / "vendor.zip"
# h2 refuses plain 3.6, and multidict comes only as a binary wheel, of which the pure half is kept.
AS_FOR_A_BOARD = "--python-version 3.6.1 --implementation cp --abi cp36m --platform manylinux2010_x86_64"
WANTED = re.compile(r"(grpclib|h2|hpack|hyperframe|multidict)/\w+\.py|grpclib/encoding/\w+\.py|google/.*\.py")


def _members(archive: Path) -> Iterator[tuple[str, bytes]]:
    if archive.suffix == ".whl":
        with zipfile.ZipFile(archive) as wheel:
            yield from ((name, wheel.read(name)) for name in wheel.namelist())
        return
    with tarfile.open(archive) as source:
        for member in source:
            if file := source.extractfile(member):
                yield member.name.partition("/")[2], file.read()


def _download() -> dict[str, bytes]:
    # A regular package, so that a board's own `google` namespace cannot shadow it.
    files = {"google/__init__.py": b""}
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--require-hashes"]
        # The user's constraints are about the host's packages.
        environment = {**os.environ, "PIP_CONSTRAINT": os.devnull}
        subprocess.run([*pip, *AS_FOR_A_BOARD.split(), "-r", LOCK, "-d", folder], check=True, env=environment)
        for archive in Path(folder).iterdir():
            for name, content in _members(archive):
                if WANTED.fullmatch(name):
                    files[name] = content
                elif name == "dataclasses.py":
                    files[f"py36/{name}"] = content  # The backport breaks later Pythons.
                elif "LICENSE" in name:
                    files[f"licenses/{archive.name.partition('-')[0]}.txt"] = content
    return files


def build_vendor_zip() -> None:
    stamp = hashlib.sha256(LOCK.read_bytes() + Path(__file__).read_bytes()).hexdigest().encode()
    if zipfile.is_zipfile(OUTPUT):
        with zipfile.ZipFile(OUTPUT) as built:
            if built.comment == stamp:
                return
    files = _download()
    with zipfile.ZipFile(OUTPUT, "w") as output:
        for name in sorted(files):
            output.writestr(zipfile.ZipInfo(f"vendor/{name}"), files[name], zipfile.ZIP_DEFLATED)
        output.comment = stamp


class VendorHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_vendor_zip()
