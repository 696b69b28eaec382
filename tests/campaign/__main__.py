"""The long form. It needs root, and ends with status 1 if any invariant was broken."""

import argparse
import json
import signal
import sys
import time
from collections import Counter, defaultdict

import pytest

from tests.campaign.faults import FAULTS
from tests.campaign.plan import draw_cases
from tests.campaign.workers import perform_all

_OUTCOMES = ("result", "collected", "error")


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.campaign", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=500, help="how many cases to draw")
    parser.add_argument("--labs", type=int, default=6, help="how many to run at once; they mostly wait")
    parser.add_argument(
        "--only", nargs="+", metavar="CASE", help="of those, only these numbers, faults or stages"
    )
    parser.add_argument(
        "--log", type=argparse.FileType("w"), help="gets each case's report, as a line of JSON"
    )
    return parser.parse_args()


def _print_summary(cases, reports):
    tally = defaultdict(Counter)
    for case, report in zip(cases, reports, strict=True):
        for row in (case.fault, "all"):
            tally[row].update(["cases", "broken" if report["broken"] else report["outcome"]])
    columns = ("cases", *_OUTCOMES, "broken")
    print(f"\n{'':22}", *(f"{column:>10}" for column in columns))
    for row in filter(tally.__contains__, (*FAULTS, "all")):
        print(f"{row:22}", *(f"{tally[row][column]:10}" for column in columns))


def main():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # As tests/conftest.py explains.
    arguments, began = _arguments(), time.monotonic()
    cases = draw_cases(arguments.seed, arguments.faults)
    if arguments.only:
        cases = [case for case in cases if {str(case.number), case.fault, case.stage} & {*arguments.only}]

    def show(case, report):
        wrongs = [f"\n    {name}: {what.strip()}" for name, all_ in report["broken"].items() for what in all_]
        print(f"{case}: {'BROKEN' if wrongs else report['outcome']}{''.join(wrongs)}\n", end="", flush=True)
        if arguments.log:
            print(json.dumps({**vars(case), **report}) + "\n", end="", file=arguments.log, flush=True)

    try:
        reports = perform_all(cases, min(arguments.labs, len(cases) or 1), show)
    except pytest.skip.Exception as lack:
        sys.exit(f"The campaign cannot run here: {lack}.")
    _print_summary(cases, reports)
    print(f"\nSeed {arguments.seed}, {time.monotonic() - began:.0f} s. Repeat a case with --only NUMBER.")
    sys.exit(any(report["broken"] for report in reports))


if __name__ == "__main__":
    main()
