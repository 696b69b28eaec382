"""Paths as people type them."""

import os
import unicodedata
from pathlib import Path


def accent_forms(text: str) -> list[str]:
    """As typed, and then with its accents joined to their letters and apart from them. All look the same."""
    return list(dict.fromkeys([text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))]))


def as_on_disk(path: Path) -> Path:
    """Absolute, and spelt as the files that it leads to are."""
    path = path.expanduser().absolute()
    if str(path).isascii():
        return path
    found = Path()
    for part in path.parts:
        found /= next((form for form in accent_forms(part) if os.path.lexists(found / form)), part)
    return found
