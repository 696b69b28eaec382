"""Waiting for what takes several processes, with room for a loaded machine."""

from tests.support.jobs import wait_until


def until(condition):
    return wait_until(condition, "a condition", timeout_s=240, every_s=0.1)
