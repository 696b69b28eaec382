"""How `suite` and `lab` print a suite."""

import contextlib
from typing import TYPE_CHECKING

import click

from ranon.cli.console import print_json, show
from ranon.records.errors import BAD_USAGE, FINE, UNPROVEN, UsageError, worst_status

if TYPE_CHECKING:
    from ranon.lab.plan import Baseline
    from ranon.records.result import Result
    from ranon.records.suite import Cell, Suite

TIMED_OUT = "It was stopped at its deadline."


def _result_of(cell: "Cell") -> "Result | None":
    from ranon.store.runs import load_result, run_folder

    with contextlib.suppress(UsageError):  # The user may have deleted it since.
        return load_result(run_folder(cell.run)) if cell.run else None
    return None


def print_cell(suite: "Suite", cell: "Cell") -> None:
    from ranon.reports.suite import cell_record

    print_json(cell_record(suite, cell, _result_of(cell)))


def print_matrix(suite: "Suite") -> None:
    from ranon.reports.suite import describe_matrix

    results = {cell.index: result for cell in suite.cells if (result := _result_of(cell))}
    show(*describe_matrix(suite, results), "")


def preview(suite: "Suite", *, as_json: bool) -> int:
    from ranon.reports.suite import cell_record, summary

    if as_json:
        for cell in suite.cells:
            print_json(cell_record(suite, cell, _result_of(cell)) | {"suite": None})
    else:
        print_matrix(suite)
        show(f"{summary(suite)}. Nothing was run.")
    return BAD_USAGE if any(cell.state == "error" for cell in suite.cells) else FINE


def conclude(suite: "Suite", baseline: "Baseline", earlier: "Suite | None", *, as_json: bool) -> int:
    """Prints the matrix, or with an earlier suite what got worse, and gives the exit status."""
    from ranon.reports.comparison import describe_suite_comparison
    from ranon.reports.suite import describe_outcome, describe_reasons
    from ranon.workflows.compare import compare_suites

    statuses = [suite.exit_status]
    if earlier:
        comparison = compare_suites(earlier, suite, baseline.max_slowdown)
        # Whatever sets the exit status is named, though it is no worse than before.
        changes = zip(suite.cells, comparison.cells, strict=False)
        unsaid = [cell for cell, one in changes if cell.exit_status and not (one.worse or one.gate)]
        said = [*describe_suite_comparison(comparison), *describe_reasons(unsaid), ""]
        print_json(comparison) if as_json else show(*said)
        statuses.append(comparison.exit_status)
    elif not as_json:
        print_matrix(suite)
    if baseline.is_wanted and not earlier:
        click.echo("No earlier suite has this name, so there is nothing to compare with yet.", err=True)
        statuses += [] if baseline.max_slowdown is None else [UNPROVEN]
    if all(cell.state == "skipped" for cell in suite.cells):
        click.echo("Every cell was skipped, so nothing is proven.", err=True)
        statuses.append(UNPROVEN)
    if as_json:
        click.echo("\n".join(map(str, describe_outcome(suite))), err=True)
    else:
        show(*describe_outcome(suite))
    return worst_status(statuses)
