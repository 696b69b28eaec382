"""Text from models, boards and logs, made safe for a terminal."""

import re
import unicodedata

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """One line, with control characters spelt out so that they cannot steer the terminal."""
    return _CONTROL.sub(lambda match: " " if match[0] in "\t\n\r" else ascii(match[0])[1:-1], str(text))


def composed(text: str) -> str:
    """With each accent joined to its letter. macOS often saves the two apart."""
    return unicodedata.normalize("NFC", text)


def folded(text: str) -> str:
    """For comparing names, whatever their letter case and however their accents were saved."""
    return composed(text.casefold())
