"""The rig's fixtures, which tests/conftest.py registers. The package's docstring describes them."""

import pytest

from tests.rig.accounts import ArmBoard, SudoBoard
from tests.rig.adb import AdbBoard, RemoteAdbBoard
from tests.rig.ssh import DropbearBoard, OpenSshBoard, SshClient


@pytest.fixture
def ssh_client(tmp_path_factory):
    return SshClient(tmp_path_factory.mktemp("ssh"))


@pytest.fixture
def start_board(ranon_home, monkeypatch, request):
    """`start_board(OpenSshBoard, ssh_client)` makes one more board."""
    for name in ("ADB_SERVER_SOCKET", "ANDROID_ADB_SERVER_ADDRESS", "ANDROID_ADB_SERVER_PORT"):
        monkeypatch.delenv(name, raising=False)

    def start(kind, *arguments, **options):
        # Made in two steps, so that a board that fails or skips halfway is cleared away too.
        board = kind.__new__(kind)
        request.addfinalizer(lambda: hasattr(board, "cleanup") and board.cleanup.close())
        board.__init__(*arguments, **options)
        for name, value in board.env.items():
            monkeypatch.setenv(name, value)
        return board

    return start


@pytest.fixture
def openssh_board(start_board, ssh_client):
    return start_board(OpenSshBoard, ssh_client)


@pytest.fixture
def dropbear_board(start_board, ssh_client):
    return start_board(DropbearBoard, ssh_client)


@pytest.fixture
def sudo_board(start_board, ssh_client):
    return start_board(SudoBoard, ssh_client)


@pytest.fixture
def aarch64_board(start_board, ssh_client):
    return start_board(ArmBoard, ssh_client, "arm64")


@pytest.fixture
def armhf_board(start_board, ssh_client):
    return start_board(ArmBoard, ssh_client, "armhf")


@pytest.fixture
def adb_board(start_board):
    return start_board(AdbBoard)


@pytest.fixture
def old_adb_board(start_board):
    return start_board(AdbBoard, shell_v2=False)


@pytest.fixture
def remote_adb_board(start_board, ssh_client):
    return start_board(RemoteAdbBoard, ssh_client)
