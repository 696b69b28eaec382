"""Writes that readers see whole or not at all."""

import os
import secrets
from pathlib import Path


def write_atomically(
    path: Path, content: bytes | str, *, durable: bool = False, mode: int | None = None
) -> None:
    """`durable` also survives a power cut, at the price of waiting for the disk."""
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with scratch.open("xb") as file:
            if mode is not None:
                scratch.chmod(mode)
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
