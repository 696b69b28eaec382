"""Splits a log into TensorRT's messages, whichever program's logger printed them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_STAMP = r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\]"
_WORD = r"VERBOSE|DEBUG|INFO|WARNING|(?:INTERNAL[ _])?ERROR"
# trtexec and TensorRT's Python logger; that logger before 8.2; DeepStream; jetson-inference.
_BRACKETS = rf"(?:{_STAMP} ?)*(?:\[TRT\] )?\[(?P<letter>[VIWEF])\](?: \[TRT\])?"
_OLD_PYTHON = rf"\[TensorRT\] (?P<word>{_WORD}):"
_DEEPSTREAM = rf"(?P<other_word>{_WORD}): (?:\S+:\d+ )?\[TRT\]:"
# Torch-TensorRT; and a program's own logger, which is known for TensorRT's only where it speaks of the DLA.
_OWN = rf"(?P<own_word>{_WORD}):(?: \[Torch-TensorRT[^\]]{{0,60}}\] -|(?<!INFO:)(?= .*\bDLA\b))"
_PREFIX = re.compile(rf" *(?:{_BRACKETS}|{_OLD_PYTHON}|{_DEEPSTREAM}|{_OWN}|\[TRT\] {{0,3}})(?: |$)")
# trtexec's two streams can meet in the middle of a line.
_SECOND_MESSAGE = re.compile(rf"(?<=[^\n\]])(?={_STAMP} \[[WE]\] )")

LINE_START = re.compile(
    rf"{_PREFIX.pattern}|&&&& |Layer\(\w+\): |Name: |\t|\$ |trtexec: |-{{5,}} Layers|(?:{_WORD}): |\d+:\d\d:\d\d\.\d+ "
    r"|\d+ +(?:IN|OUT)PUT |\*\*PERF|\[\d+\] "
)


class Message(NamedTuple):
    level: str  # V, I, W, E or F; empty for a line with no level of its own.
    text: str


def messages(log: str) -> Iterator[Message]:
    for line in _SECOND_MESSAGE.sub("\n", log).splitlines():
        prefix = _PREFIX.match(line)
        if prefix:
            word = (prefix["word"] or prefix["other_word"] or prefix["own_word"] or "").split()[-1:] or [""]
            level = prefix["letter"] or ("E" if word[0].endswith("ERROR") else word[0][:1].replace("D", "V"))
            yield Message(level, line[prefix.end() :].strip())
        elif line.strip():
            yield Message("", line.strip())
