"""Takes everything of ranon's off a board."""

import shlex

from ranon.records.errors import UsageError
from ranon.records.units import counted
from ranon.stages.connection import Connection
from ranon.workflows.collect import uncollected
from ranon_agent import wire


def clean(board: Connection, *, force: bool) -> int:
    """Gives the number of bytes freed."""
    with board.lease("cleaning") as token:
        waiting = uncollected(board)
        if waiting and not force:
            raise UsageError(
                f"{board.name} holds {counted(waiting, 'run')} that nobody has collected.",
                f"Run `ranon runs collect {shlex.quote(board.name)}` first, or add --force.",
            )
        freed: int = board.agent.call(lambda link: link["Clean"](wire.Lease(token=token))).freed_bytes
    return freed
