"""Joins lines that a terminal or a mail program broke. A log that was never wrapped must come out as it was."""

import re
from collections.abc import Callable
from itertools import pairwise

_NARROWEST, _WIDEST = 40, 320
_USUAL_WIDTHS = (80, 100, 120, 132)
_SAMPLE_CHARACTERS = 100_000
_INDENT = " " * 6
_TOO_LONG = re.compile(rf"^.{{{_WIDEST + 1}}}", re.MULTILINE)
_DIGITS_ALIKE = str.maketrans("123456789", "0" * 9)
_STAMP = re.compile(r"\[?\d{2,4}[-/]\d\d[-/]\d{2,4}[-T ]\d\d:|&&&& |[IWEF]\d{4} \d\d:")
_TABLE_ROW = re.compile(r"\|.*\|$|\+[-=+]+\+$")
_RULE = re.compile(r"([-=*#_])\1+$")


def _opening(line: str) -> str:
    return line[:6].translate(_DIGITS_ALIKE)


def _split(text: str) -> tuple[list[str], int]:
    """The lines and the width of the longest; no lines where that is no width to wrap at."""
    if _TOO_LONG.search(text):
        return [], 0
    lines = text.split("\n")
    width = max(map(len, lines))
    return (lines, width) if width >= _NARROWEST else ([], 0)


def _joined(lines: list[str], joints: dict[int, str]) -> str:
    return "".join(line + joints.get(index, "\n") for index, line in enumerate(lines)).removesuffix("\n")


def _is_framed(line: str, following: str) -> bool:
    """A table or a banner fills the width without being wrapped."""
    if _TABLE_ROW.match(line):
        return following[0] != " "
    return bool(_RULE.match(line)) and following[0] != line[0]


def _if_its_ends_need_it(mend: Callable[[str], str], text: str) -> str:
    """Going through a long log line by line is slow, and a wrapped one shows it at its start or its end."""
    if len(text) > 4 * _SAMPLE_CHARACTERS:
        ends = (text[:_SAMPLE_CHARACTERS], text[-_SAMPLE_CHARACTERS:].partition("\n")[2])
        if all(mend(end) == end for end in ends):
            return text
    return mend(text)


def _mend_at_column(text: str) -> str:
    """Undoes wrapping at a column: many lines fill the width, and what follows them opens like no other line."""
    lines, width = _split(text)
    full = [index for index, line in enumerate(lines[:-1]) if len(line) == width]
    if len(full) < (1 if width in _USUAL_WIDTHS else 3):
        return text
    certain = [lines[0], *(line for before, line in pairwise(lines) if len(before) < width - 6)]
    openings = {_opening(line) for line in certain if any(map(str.isalnum, line[:6])) or line[:1] == "["}
    indents = any(line.startswith(_INDENT) for line in certain)

    def continues(index: int) -> bool:
        line, following = lines[index], lines[index + 1]
        if not following or _STAMP.match(following) or _is_framed(line, following):
            return False
        if indents and following.startswith(_INDENT) and not line.endswith(" "):
            return False
        return _opening(following) not in openings

    joints = {index: "" for index in full if continues(index)}
    # Wrapping at words leaves more broken lines just short of the width than at it.
    nearly = [index for index, line in enumerate(lines[:-1]) if width - 6 <= len(line) < width - 1]
    unframed = sum(not _is_framed(lines[index], lines[index + 1] or " ") for index in full)
    if not joints or len(joints) * 2 < unframed or sum(map(continues, nearly)) > len(joints) + 1:
        return text
    # Copying from a terminal drops a space that fell in the last column.
    if not any(lines[index].endswith(" ") for index in full) and len(joints) >= 3:
        short = (index for index, line in enumerate(lines[:-1]) if len(line) == width - 1)
        joints |= {index: " " for index in short if continues(index)}
    return _joined(lines, joints)


def _first_word(line: str) -> str:
    return line.lstrip(" ").partition(" ")[0]


def _mend_at_words(text: str, line_start: re.Pattern[str]) -> str:
    """Undoes wrapping at words, which only shows to someone who knows how the tool's lines begin."""
    lines, width = _split(text)
    joints: dict[int, str] = {}
    in_record = False
    for index, (line, following) in enumerate(pairwise(lines)):
        in_record = bool(line_start.match(line)) or (in_record and index - 1 in joints)
        word = _first_word(following)
        if in_record and word and len(line) + 1 + len(word) > width and not line_start.match(following):
            word_was_split = len(line) == width and len(line.rpartition(" ")[2]) + len(word) > width
            joints[index] = "" if word_was_split or line.endswith(" ") or following[0] == " " else " "
    return _joined(lines, joints) if len(joints) >= 2 else text


def mend_wraps(text: str) -> str:
    return _if_its_ends_need_it(_mend_at_column, text)


def mend_word_wraps(text: str, line_start: re.Pattern[str]) -> str:
    return _if_its_ends_need_it(lambda part: _mend_at_words(part, line_start), text)
