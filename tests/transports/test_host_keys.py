"""Both clients come to the same decision about a host's key."""

import subprocess

import pytest

from ranon.records.errors import LabError, LinkError
from tests.rig.ssh import OpenSshBoard, make_key
from tests.transports.support import Person, output

pytestmark = pytest.mark.usefixtures("either_client")


@pytest.fixture
def board(openssh_board):
    openssh_board.client.known_hosts.write_text("")
    return openssh_board


@pytest.fixture
def other_key(tmp_path):
    return make_key(tmp_path / "other")


def refusal(connect, *arguments, **options):
    with pytest.raises(LabError) as raised:
        connect(*arguments, **options)
    assert not isinstance(raised.value, LinkError), raised.value
    assert "\n" not in raised.value.message
    return raised.value


def test_an_unknown_key_is_refused_unless_a_person_accepts_it(board, connect):
    listed = subprocess.check_output(["ssh-keygen", "-lf", f"{board.host_key}.pub"], text=True)
    fingerprint = listed.split()[1]
    assert fingerprint in refusal(connect, board.address).message
    assert "unknown" in refusal(connect, board.address, observer=Person(False)).message
    assert board.client.known_hosts.read_text() == ""

    person = Person(True)
    connect(board.address, observer=person)
    assert fingerprint in person.questions[0]
    assert board.client.known_hosts.read_text() == f"{board.known_as} {board.public_host_key}\n"


def test_strict_checking_asks_nobody(board, connect):
    board.client.configure("StrictHostKeyChecking yes")
    assert "unknown" in refusal(connect, board.address, observer=Person()).message


def test_accept_new_adds_a_hashed_line_and_keeps_the_others(board, connect, other_key, either_client):
    # OpenSSH 9.2 itself spoils a last line that has no end.
    board.client.known_hosts.write_text(f"elsewhere {other_key}" + "\n" * (either_client == "system"))
    board.client.configure("StrictHostKeyChecking accept-new", "HashKnownHosts yes")
    connect(board.address)
    kept, added = board.client.known_hosts.read_text().splitlines()
    assert kept == f"elsewhere {other_key}"
    assert added.startswith("|1|")
    subprocess.run(["ssh-keygen", "-q", "-F", board.known_as, "-f", board.client.known_hosts], check=True)
    board.client.configure("StrictHostKeyChecking yes")
    connect(board.address)


@pytest.mark.parametrize("policy", ["no", "ask"])
def test_a_changed_key_is_refused_whatever_the_config_says(board, connect, other_key, policy):
    board.client.trust(f"{board.known_as} {other_key}")
    board.client.configure(f"StrictHostKeyChecking {policy}", "NoHostAuthenticationForLocalhost yes")
    error = refusal(connect, board.address, observer=Person())
    assert "has changed" in error.message
    assert "Accepted" not in board.log.read_text()

    subprocess.run(error.fix.split(": ")[1], shell=True, check=True, capture_output=True)
    connect(board.address, observer=Person(True))


def test_a_key_of_another_type_is_a_changed_key(board, connect, tmp_path):
    board.client.trust(f"{board.known_as} {make_key(tmp_path / 'old', 'ecdsa')}")
    board.client.configure("StrictHostKeyChecking no")
    assert "has changed" in refusal(connect, board.address).message


def test_a_jump_hosts_changed_key_is_refused(board, start_board, connect, other_key):
    behind = start_board(OpenSshBoard, board.client)
    board.client.trust(f"{board.known_as} {other_key}")
    board.client.configure("StrictHostKeyChecking no")
    assert f"{board.known_as} has changed" in refusal(connect, behind.address, board.address).message
    assert behind.link.connections == 0


def test_wildcards_and_negation(board, connect, other_key):
    port, key = board.link.port, board.public_host_key
    board.client.known_hosts.write_text(
        f"# a comment\n\nbroken line\n@revoked * {other_key}\n[127.0.0.?]:*,![*]:{port} {key}\r\n"
    )
    assert "unknown" in refusal(connect, board.address).message
    board.client.trust(f"  elsewhere,[127.*]:{port}\t{key} a comment")
    connect(board.address)


def test_a_key_on_the_usual_port_is_good_but_not_binding(board, connect, other_key):
    board.client.trust(f"127.0.0.1 {other_key}")
    assert "unknown" in refusal(connect, board.address).message
    board.client.known_hosts.write_text(f"127.0.0.1 {board.public_host_key}\n")
    connect(board.address)


def test_an_alias_in_a_second_file(board, connect, tmp_path):
    second = tmp_path / "lab hosts"
    second.write_text(f"orin {board.public_host_key}\n")
    board.client.configure("HostKeyAlias orin", f'UserKnownHostsFile {board.client.known_hosts} "{second}"')
    connect(board.address)


def test_the_host_is_asked_for_the_key_type_on_file(board, connect, tmp_path):
    board.client.trust(f"{board.known_as} {make_key(tmp_path / 'rsa', 'rsa', '', '-b', '1024')}")
    board.configure(f"HostKey {tmp_path / 'rsa'}")
    connect(board.address)


def test_a_revoked_key(board, connect):
    board.client.trust(f"{board.known_as} {board.public_host_key}\n@revoked * {board.public_host_key}")
    assert "revoked" in refusal(connect, board.address).message


def test_a_host_certificate(board, connect, tmp_path):
    board.client.trust(f"@cert-authority [127.*]:* {make_key(tmp_path / 'ca')}")
    sign = [
        "ssh-keygen",
        "-q",
        "-s",
        tmp_path / "ca",
        "-h",
        "-I",
        "b",
        "-n",
        "127.0.0.1",
        f"{board.host_key}.pub",
    ]
    subprocess.run(sign, check=True)
    assert "unknown" in refusal(connect, board.address).message
    board.configure(f"HostCertificate {board.host_key}-cert.pub")
    assert output(connect(board.address), "echo in") == "in"


def test_only_ssh_rsa_gets_the_lines_that_admit_it(board, connect, tmp_path):
    board.client.trust(f"{board.known_as} {make_key(tmp_path / 'host', 'rsa', '', '-b', '1024')}")
    board.authorized_keys.write_text(make_key(tmp_path / "user", "rsa", "", "-b", "1024"))
    board.client.configure(f"IdentityFile {tmp_path / 'user'}")
    board.configure(f"HostKey {tmp_path / 'host'}", "HostKeyAlgorithms ssh-rsa")
    error = refusal(connect, board.address)
    assert "only ssh-rsa" in error.message
    board.client.configure(*error.fix.splitlines()[1:])
    assert output(connect(board.address), "echo in") == "in"
