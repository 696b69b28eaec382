"""Dates as records hold them, and as people type them."""

import re
from datetime import UTC, date, datetime, time, timedelta

from ranon.records.units import parse_seconds

_DAYS_AGO = {"today": 0, "yesterday": 1}


def timestamp(unix_s: float | None = None) -> str:
    """In UTC, to the millisecond. By default it is now."""
    moment = datetime.now(UTC) if unix_s is None else datetime.fromtimestamp(unix_s, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_moment(text: str, *, end_of_day: bool = False) -> datetime:
    """Without a zone it is in local time, as lists show it.

    A whole day stands for its first moment, or with `end_of_day` for the first of the next.
    """
    word = text.strip().lower()
    try:
        if re.fullmatch(r"[\d.]+ ?[a-z]+", word):
            return datetime.now().astimezone() - timedelta(seconds=parse_seconds(word))
        if word in _DAYS_AGO:
            day = date.today() - timedelta(days=_DAYS_AGO[word])
        elif len(word) <= len("2026-01-31"):
            day = date.fromisoformat(word)
        else:
            return datetime.fromisoformat(word.upper()).astimezone()
        return datetime.combine(day + timedelta(days=end_of_day), time()).astimezone()
    except (ValueError, OverflowError, OSError):
        raise ValueError(
            f"{text!r} is not a date such as 2026-01-31, '2026-01-31 18:00', today or 7d"
        ) from None
