"""Suites: on this host alone, and under `temporal/` on many."""
