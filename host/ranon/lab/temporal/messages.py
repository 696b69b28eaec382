"""Temporal's names and payloads. A payload holds names, hashes and states, and never a file or an address."""

from ranon.lab.plan import Rules
from ranon.lab.schedule import Outcome, Standing
from ranon.lab.temporal.ledger import Ending, Entry
from ranon.records.base import Record
from ranon.records.suite import Cell

# Every worker serves this queue, so a suite goes on while any of them is up.
COMMON_QUEUE = "ranon"


def host_queue(host: str) -> str:
    return f"host/{host}"


def lease_id(board: str) -> str:
    return f"board/{board}"


def suite_workflow_id(suite_id: str) -> str:
    return f"suite/{suite_id}"


class Order(Record):
    suite: str
    submission: str
    silence_s: float  # After which a worker is taken for dead.
    deadline_s: float | None = None
    deadline_at: float | None = None
    standing: Standing = Standing()


class Batch(Record):
    cells: list[Cell]
    width: int  # The suite's number of targets.
    targets: dict[str, list[str]]
    hosts: dict[str, list[str]]
    rules: Rules
    longest_s: float  # That a cell may take.


class Assignment(Record):
    suite: str
    submission: str
    row: int
    cell: Cell
    board: str
    host: str
    silence_s: float
    longest_s: float


class Report(Record):
    outcome: Outcome
    tree: str | None = None


class News(Record):
    suite: str
    entries: list[Entry] = []
    ending: Ending | None = None
    quarantined: dict[str, str] = {}
