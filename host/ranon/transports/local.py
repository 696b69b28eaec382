"""This machine as a board."""

from ranon.records.errors import LinkError
from ranon.transports.base import Process, Transport
from ranon.transports.child import ChildProcess
from ranon.transports.streams import OpenProcesses


class LocalTransport(Transport):
    def __init__(self) -> None:
        self._processes = OpenProcesses()

    def connect(self, timeout_s: float) -> None:
        """There is nothing to log in to."""

    def start(self, command: str) -> Process:
        try:
            return self._processes.add(ChildProcess(["/bin/sh", "-c", command]))
        except OSError as error:
            raise LinkError(f"Cannot start a shell on this machine: {error.strerror}.") from error

    def close(self) -> None:
        self._processes.close()
