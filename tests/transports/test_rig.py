"""The rig is what other tests take it for."""

import os
import pwd
import sys

import pytest

from tests.rig.pythons import find_python
from tests.transports.support import PATIENCE_S, output, read_all

ASK = "python3 -c 'import sys; print({})'"


@pytest.mark.parametrize("name", ["openssh", "dropbear", "sudo", "adb"])
def test_a_board_has_its_own_environment_and_python(name, request, connect):
    board = request.getfixturevalue(f"{name}_board")
    transport = connect(board.address)
    assert output(transport, ASK.format("sys.prefix")) == sys.prefix
    board.setenv(VENDOR="it's here")
    board.on_login("echo noise")
    assert output(transport, 'echo "$VENDOR $RANON_AGENT_HOME"') == f"noise\nit's here {board.agent_home}"


def test_a_board_can_have_python_3_6(openssh_board, connect):
    openssh_board.use_python(find_python("3.6"))
    assert output(connect(openssh_board.address), ASK.format("sys.version[:4]")) == "3.6."


@pytest.mark.parametrize(("name", "machine"), [("aarch64", "aarch64"), ("armhf", "armv7l")])
def test_arm_boards_have_a_bare_python_and_no_root(name, machine, request, connect):
    transport = connect(request.getfixturevalue(f"{name}_board").address)
    script = "import ssl, importlib.util as u; print(u.find_spec('pip'), u.find_spec('numpy'))"
    said = output(transport, f'uname -m; id -un; mkdir "$RANON_AGENT_HOME" && python3 -c "{script}"')
    assert said.split() == [machine, "bench", "None", "None"]


def test_sudo_wants_the_password_and_the_machine_has_no_such_account(sudo_board, connect):
    transport = connect(sudo_board.address)
    assert transport.start("sudo -n true").wait(PATIENCE_S) == 1
    process = transport.start("sudo -S id -un")
    process.write(sudo_board.password.encode() + b"\n")
    assert read_all(process) == b"root\n"
    assert str(sudo_board.home) not in [account.pw_dir for account in pwd.getpwall()]


def test_adbd_is_confined(adb_board, connect):
    transport = connect(adb_board.address)
    assert output(transport, "readlink /proc/self/ns/net") != os.readlink("/proc/self/ns/net")
    process = transport.start("python3 -c 'import socket; socket.socket(socket.AF_VSOCK)'")
    assert process.wait(PATIENCE_S) == 1
    assert "Address family not supported" in process.stderr()


def test_a_link_is_cut_after_so_many_bytes(openssh_board, connect):
    process = connect(openssh_board.address).start("cat >received")
    openssh_board.link.limit(8_000_000)
    openssh_board.link.cut_after(100_000)
    with pytest.raises(OSError):  # noqa: PT011
        process.write(bytes(20_000_000))
    assert 100_000 < openssh_board.link.bytes_to_board < 500_000
