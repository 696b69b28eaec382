"""Suites across several hosts. Only this package imports Temporal, which the `lab` extra installs."""
