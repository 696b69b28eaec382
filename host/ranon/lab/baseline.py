"""Finds the earlier suite that a suite is compared with."""

from ranon.lab.plan import Baseline
from ranon.records.suite import Suite
from ranon.store.suites import find_suite, list_suites, load_suite


def is_forerunner(other: Suite, suite: Suite) -> bool:
    is_earlier = other.name == suite.name and other.created < suite.created
    # The cells that a part lacks would count as new, and pass any gate.
    covers = set(other.select) <= set(suite.select)
    return is_earlier and covers and bool(other.finished) and any(cell.run for cell in other.cells)


def earlier_suite(suite: Suite, baseline: Baseline) -> Suite | None:
    """`last` is the newest finished suite of the same name that began before this one."""
    if not baseline.is_wanted:
        return None
    if baseline.against and not baseline.is_last:
        return load_suite(find_suite(baseline.against))
    return next((other for other in list_suites() if is_forerunner(other, suite)), None)
