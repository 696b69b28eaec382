"""Tells the DPU's model files from all others."""

import mmap
from pathlib import Path

from ranon.runtimes.dpu.elf import MAGIC, SECTION_MARK

ELF, XMODEL, TENSORFLOW, CAFFE = "dpu-elf", "xmodel", "dpu-tensorflow", "dpu-caffe"
FORMATS = (ELF, XMODEL, TENSORFLOW, CAFFE)


def holds(path: Path, *marks: bytes) -> bool:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return any(content.find(mark) >= 0 for mark in marks)
    except (OSError, ValueError):
        return False


def format_of(path: Path) -> str | None:
    """A TensorFlow or Caffe model counts only once Xilinx's quantizer has marked it."""
    suffix = path.suffix.lower()
    if suffix == ".xmodel":
        return XMODEL
    try:
        with path.open("rb") as file:
            head = file.read(len(MAGIC))
    except OSError:
        return None
    if head == MAGIC:
        # The names of sections lie at the end, so a file that was cut short is known only by its own name.
        return ELF if path.name.startswith("dpu_") or holds(path, SECTION_MARK) else None
    if suffix == ".pb" and head.startswith(b"\n") and holds(path, b"\x04opos", b"FixNeuron"):
        return TENSORFLOW
    if suffix == ".caffemodel" and holds(path.with_suffix(".prototxt"), b"fixed_param", b"FixedNeuron"):
        return CAFFE
    return None
