"""Content hashes, remembered while a file's size and times stay the same."""

import hashlib
import json
import time
from pathlib import Path

from ranon.files.atomic import write_atomically
from ranon.files.home import cache_folder

_WORTH_REMEMBERING_BYTES = 1 << 20
# A file written this recently could change again within the resolution of its timestamps.
_SETTLED_S = 2.0


def digest_of(*parts: object) -> str:
    """A cache key for plain data."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def file_sha256(path: Path) -> str:
    status = path.stat()
    if status.st_size < _WORTH_REMEMBERING_BYTES:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    stamp = digest_of(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    memo = cache_folder("digests") / digest_of(path.resolve())
    if memo.exists() and (remembered := memo.read_text().split())[:1] == [stamp]:
        return remembered[1]
    settled = time.time() - status.st_ctime > _SETTLED_S
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if settled:
        write_atomically(memo, f"{stamp} {digest}")
    return digest
