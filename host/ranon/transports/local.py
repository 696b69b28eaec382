"""This machine as a board."""

from ranon.transports.base import Process, Transport
from ranon.transports.child import ChildProcess
from ranon.transports.holdings import Holdings


class LocalTransport(Transport):
    def __init__(self) -> None:
        self._holdings = Holdings()

    def connect(self, timeout_s: float) -> None:
        self.close()
        self._holdings = Holdings()

    def start(self, command: str) -> Process:
        return self._holdings.hold(ChildProcess(["/bin/sh", "-c", command]))

    def close(self) -> None:
        self._holdings.close()
