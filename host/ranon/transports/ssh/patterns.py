"""The wildcards of ssh_config and known_hosts."""

import re
from collections.abc import Iterable


def _fits(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name))


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Some pattern fits, and none that begins with ! does."""
    fitting = [pattern for pattern in patterns if _fits(name, pattern.removeprefix("!"))]
    return bool(fitting) and not any(pattern.startswith("!") for pattern in fitting)
