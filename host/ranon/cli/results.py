"""Prints results as they come, for the commands that make them."""

import sys
from collections.abc import Iterable

from ranon.cli.console import print_error, print_json, show
from ranon.cli.terminal import Terminal
from ranon.records.errors import RanonError, worst_status
from ranon.records.result import Result


def print_results(results: Iterable[Result], terminal: Terminal, *, as_json: bool) -> list[Result]:
    from ranon.pipeline import Interrupted

    printed: list[Result] = []

    def print_one(result: Result) -> None:
        terminal.clear()
        if as_json:
            print_json(result)
        else:
            from ranon.reports.result import describe_result

            show(*([""] if printed else []), *describe_result(result))
        if result.status != "ok" and (as_json or (sys.stderr.isatty() and not sys.stdout.isatty())):
            # Whoever keeps stdout for a program still learns the cause.
            print_error(RanonError(result.findings[0].message, result.findings[0].fix))
        printed.append(result)

    try:
        for result in results:
            print_one(result)
    except Interrupted as interrupted:
        print_one(interrupted.result)
        raise
    return printed


def status_of(results: Iterable[Result]) -> int:
    return worst_status(result.exit_status for result in results)
