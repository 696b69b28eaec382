"""SSH boards. A server is started for each connection, as inetd does, so none can outlive its link."""

import getpass
import os
import socket
import subprocess
from pathlib import Path
from shlex import quote

from tests.rig.board import Board
from tests.rig.namespaces import private_mounts
from tests.support.needs import program


def make_key(path, kind="ed25519", passphrase="", *options):
    """Returns the public half."""
    keygen = program("ssh-keygen", "openssh-client")
    subprocess.run([keygen, "-q", "-t", kind, "-N", passphrase, "-C", "", "-f", path, *options], check=True)
    return Path(f"{path}.pub").read_text().strip()


class SshClient:
    """The user's side: a key, known_hosts and the ssh_config that names them."""

    def __init__(self, folder):
        self.folder = folder
        self.key, self.known_hosts, self.config = (folder / n for n in ("id", "known_hosts", "ssh_config"))
        self.public_key = make_key(self.key)
        self.known_hosts.touch()
        self.config.write_text(
            f'Host *\nIdentityFile "{self.key}"\nUserKnownHostsFile "{self.known_hosts}"\n'
            "GlobalKnownHostsFile /dev/null\n"
        )

    def configure(self, *lines):
        """Puts lines first, where they win."""
        self.config.write_text("\n".join([*lines, "Host *", self.config.read_text()]))

    def trust(self, line):
        with self.known_hosts.open("a") as file:
            file.write(line + "\n")


class SshBoard(Board):
    """`enter` is the command that leads into its mount namespace, and `launch` starts its processes."""

    enter = ()

    def __init__(self, client, user=None, launch=subprocess.Popen):
        super().__init__()
        self.client, self.user, self._launch = client, user or getpass.getuser(), launch
        self.host_key, self.log = self.folder / "host_key", self.folder / "server.log"
        self.public_host_key = self.make_host_key()
        self.authorized_keys = self.home / ".ssh" / "authorized_keys"
        self.authorized_keys.parent.mkdir(mode=0o700)
        self.authorized_keys.write_text(client.public_key + "\n")
        self.login = f'. {quote(str(self.profile))}; eval "$SSH_ORIGINAL_COMMAND"'
        self._servers = []
        self.cleanup.callback(self._stop_servers)
        self.link = self.open_link(self._dial)
        self.address = f"ssh://{self.user}@127.0.0.1:{self.link.port}"
        self.known_as = f"[127.0.0.1]:{self.link.port}"
        client.trust(f"{self.known_as} {self.public_host_key}")
        self.env = {"RANON_SSH_CONFIG": str(client.config)}

    def make_host_key(self):
        raise NotImplementedError

    def server_command(self):
        raise NotImplementedError

    def _dial(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            near = socket.create_connection(listener.getsockname())
            far, _ = listener.accept()
        far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with far, self.log.open("a") as log:
            command = [*self.enter, *self.server_command()]
            self._servers.append(
                self._launch(command, stdin=far, stdout=far, stderr=log, start_new_session=True)
            )
        return near

    def reap(self):
        """Collects the servers that have ended, for a board that serves many connections."""
        for server in self._servers:
            server.poll()

    def _stop_servers(self):
        for server in self._servers:
            try:
                server.wait(1)
            except subprocess.TimeoutExpired:
                server.kill()
                server.wait()


class OpenSshBoard(SshBoard):
    def __init__(self, client, **options):
        self._sshd = program("sshd", "openssh-server")
        super().__init__(client, **options)
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        self._config = self.folder / "sshd_config"
        self._config.touch()
        self.configure(
            f"HostKey {self.host_key}",
            f"AuthorizedKeysFile {self.authorized_keys}",
            f"ForceCommand exec /bin/sh -c {quote(self.login)}",
            f"SetEnv HOME={self.home}",  # Keeps the real user's start-up files out.
            "StrictModes no",
            "UsePAM no",
            "PermitUserRC no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
        )

    def configure(self, *lines):
        """Puts sshd_config lines first, where they win, from the next connection on."""
        self._config.write_text("\n".join([*lines, self._config.read_text()]))

    def make_host_key(self):
        return make_key(self.host_key)

    def server_command(self):
        return [self._sshd, "-i", "-E", self.log, "-f", self._config]


class DropbearBoard(SshBoard):
    def __init__(self, client):
        self._dropbear = program("dropbear", "dropbear-bin")
        super().__init__(client, user="root")
        # dropbear looks for keys only in the home that passwd names.
        passwd = self.folder / "passwd"
        passwd.write_text(f"root:x:0:0::{self.home}:/bin/sh\n")
        self.enter = private_mounts(
            self.cleanup,
            f"mount --bind {passwd} /etc/passwd\n"
            "[ ! -e /usr/lib/sftp-server ] || mount --bind /dev/null /usr/lib/sftp-server",
        )

    def make_host_key(self):
        command = [program("dropbearkey", "dropbear-bin"), "-t", "ed25519", "-f", self.host_key]
        said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        return "ssh-ed25519 " + said.split("ssh-ed25519 ")[1].split()[0]

    def server_command(self):
        return [self._dropbear, "-i", "-s", "-j", "-k", "-r", self.host_key, "-c", self.login]
