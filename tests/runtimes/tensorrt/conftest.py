import pytest

import ranon
from tests.standins.jetson.board import Jetson


class Bench:
    """A synthetic Jetson behind a real sshd, and one connection to it."""

    def __init__(self, server, version, module):
        self.server = server
        self.jetson = Jetson.create(server.folder / "root", server.bin, version, module)
        self.arguments = [*server.arguments, "--sysroot", self.jetson.root]
        self._board = None

    def run(self, model, **options):
        self._board = self._board or ranon.connect(self.server.address, sysroot=str(self.jetson.root))
        return self._board.run(model, **{"iterations": 5, "profile": False, **options})

    def builds(self):
        return [call for call in self.jetson.calls("trtexec") if call[0].startswith("--onnx")]

    def close(self):
        if self._board:
            self._board.close()


@pytest.fixture
def jetson(preinstalled_board, request):
    def start(version="10.3.0", module=None):
        bench = Bench(preinstalled_board, version, module)
        request.addfinalizer(bench.close)
        return bench

    return start
