"""INT8 calibration caches: TensorRT's text file of one scale a tensor."""

import re
import struct
from collections.abc import Mapping
from pathlib import Path

from ranon.files.text import decode_text
from ranon.records.errors import UsageError
from ranon.runtimes.tensorrt.versions import Version, packed

DLA_ALGORITHM = "EntropyCalibration2"  # The DLA takes no other heading, however the ranges were found.
_HEADING = re.compile(r"TRT-\d+-(\w+)")
_ENTRY = re.compile(r"(.+): (0|[0-9a-fA-F]{7,8})")


def is_cache(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _HEADING.match(decode_text(file.read(200)).lstrip()) is not None


def read_cache(path: Path) -> dict[str, float]:
    """Reads it as an editor or Git may have saved it. TensorRT itself would misread such a file in silence."""
    scales = {}
    lines = [
        (number, line.strip()) for number, line in enumerate(decode_text(path.read_bytes()).split("\n"), 1)
    ]
    for number, line in [(number, line) for number, line in lines if line][1:]:
        entry = _ENTRY.fullmatch(line)
        # TensorRT drops a leading zero, but in the last line seven digits are more likely a cut.
        if entry is None or (len(entry[2]) == 7 and number == len(lines)):
            raise UsageError(
                f"Line {number} of the calibration cache {path} is not `tensor: 3c010204`.",
                "Make the cache again.",
            )
        scales[entry[1]] = struct.unpack(">f", bytes.fromhex(entry[2].zfill(8)))[0]
    if not scales:
        raise UsageError(f"The calibration cache {path} holds no scales.", "Make the cache again.")
    return scales


def write_cache(scales: Mapping[str, float], version: Version) -> bytes:
    lines = [f"{name}: {struct.pack('>f', scale).hex()}\n" for name, scale in scales.items()]
    return "".join([f"TRT-{packed(version)}-{DLA_ALGORITHM}\n", *lines]).encode()
