"""Device files, which have many names: a path, links to it, and patterns that match those."""

import glob
import os
from typing import List

RESOURCE_PREFIX = "device:"


def devices_matching(pattern: str) -> List[str]:
    """The real path of each, once."""
    paths = (os.path.realpath(path) for path in glob.glob(pattern))
    return sorted({path for path in paths if os.path.exists(path)})


def canonical_resource(resource: str) -> str:
    """`device:GLOB` stands for the one device that GLOB leads to, so that all its names share a lease."""
    if not resource.startswith(RESOURCE_PREFIX):
        return resource
    found = devices_matching(resource[len(RESOURCE_PREFIX) :])
    # The end of a long path is what tells it apart, and a lock file's name is short.
    return (RESOURCE_PREFIX + found[0] if len(found) == 1 else resource)[-150:]
