"""OpenVINO's names for devices: GPU.1, (CPU), AUTO:GPU,CPU, HETERO:NPU,CPU."""

import re

VIRTUAL = ("AUTO", "HETERO", "MULTI", "BATCH")


def mode_of(name: str) -> str | None:
    """The virtual device that shares the work out, if the name has one."""
    mode = name.partition(":")[0].strip()
    return mode if mode in VIRTUAL else None


def candidates(name: str) -> list[str]:
    """The physical devices that a name lists, first choice first. `-CPU` excludes, and `GPU(4)` sets a count."""
    listed = name.rpartition(":")[2].split(",")
    names = (re.sub(r"\(\d+\)$", "", item.strip()) for item in listed)
    return [item for item in names if item and item not in VIRTUAL and not item.startswith("-")]


def family(name: str) -> str:
    """As --device names it: gpu for GPU.1, and cpu for the (CPU) that AUTO starts on."""
    # A second instance of the CPU's plugin must have CPU in its name.
    return "cpu" if "CPU" in name else name.strip("() ").partition(".")[0].lower()


def wanted_device(name: str) -> str | None:
    """The accelerator that a name asks for, or cpu; None for a bare AUTO, which takes whatever there is."""
    families = [family(candidate) for candidate in candidates(name)]
    return next((one for one in families if one != "cpu"), "cpu" if families else None)
