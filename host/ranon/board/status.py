"""Who holds a board, and what its job is doing. Asking takes no lease."""

from ranon.board.client import Agent
from ranon.board.jobs import describe_activity
from ranon.board.link import Link
from ranon.records.status import BoardStatus
from ranon_agent import wire

_PATIENCE_S = 30.0


def ask_status(link: Link, resource: str) -> BoardStatus:
    """One try, on this link."""
    reply = link["Status"](wire.StatusRequest(resource=resource), timeout=_PATIENCE_S)
    return BoardStatus(
        held_by=reply.held_by or None,
        held_for_s=reply.held_for_s if reply.HasField("held_for_s") else None,
        expires_in_s=reply.expires_in_s if reply.HasField("expires_in_s") else None,
        job=describe_activity(reply.job.activity) if reply.HasField("job") else None,
        job_fraction=reply.job.fraction if reply.job.HasField("fraction") else None,
    )


def board_status(agent: Agent) -> BoardStatus:
    return agent.call(lambda link: ask_status(link, agent.attachment.resource))
