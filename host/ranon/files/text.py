"""Text as people save it."""

import codecs
from pathlib import Path

from ranon.files import limits
from ranon.records.errors import UsageError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:400]
    for zeros, letters, encoding in ((1, 0, "utf-16-le"), (0, 1, "utf-16-be")):
        if head[zeros::2].count(0) > len(head) * 0.4 and 0 not in head[letters::2]:
            return encoding
    return None


def decode_text(data: bytes) -> str:
    """UTF-8, UTF-16 with or without a mark, or a Windows code page; any line ends become LF."""
    if encoding := _encoding(data):
        text = data.decode(encoding, errors="replace")
    else:
        text = data.decode(errors="replace")
        # One damaged byte in a UTF-8 file must not turn its other accents into nonsense.
        if "\ufffd" in text and text.replace("\ufffd", "").isascii():
            text = data.decode("cp1252", errors="replace")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            # A pipe or a device has no size to go by.
            data = file.read(limits.TEXT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    limits.require_size(path, len(data), limits.TEXT_BYTES)
    return decode_text(data)
