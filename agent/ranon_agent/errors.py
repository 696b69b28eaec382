"""What the agent tells a host that it will not do."""


class Refusal(Exception):
    """`status` names the gRPC status, as listed in agent.proto."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status
