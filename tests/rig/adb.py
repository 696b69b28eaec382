"""A real adbd and adb server. adbd is a shell without authentication, so both stay in a private network."""

import os
import shutil
import socket
import subprocess
import time
from shlex import quote

from tests.rig.board import Board
from tests.rig.namespaces import PrivateNetwork, private_mounts
from tests.rig.roots import adbd_root
from tests.rig.ssh import OpenSshBoard
from tests.support.needs import program

SERVER_PORT = 5037
_ADBD_PORT = 23555


def _as_an_old_adbd(data):
    """Hides shell_v2 and spoils requests for it. Only swapping letters keeps adb's checksums right."""
    if b"device::" in data:
        data = data.replace(b"shell_v2", b"shell_2v")
    return data.replace(b"shell,v2,raw:", b"hsell,v2,raw:")


class AdbBoard(Board):
    """`.link` lies between ranon and the adb server, `.cable` between the server and adbd."""

    def __init__(self, shell_v2=True):
        self._adb = program("adb", "adb")
        super().__init__()
        self.network = PrivateNetwork(self.cleanup)
        self._start_adbd(adbd_root())
        self.server_env = {"HOME": str(self.folder), "TMPDIR": str(self.folder), "ADB_MDNS": "0"}
        self._start([self._adb, "nodaemon", "server"], self.server_env, SERVER_PORT)
        rewrite = {} if shell_v2 else {"rewrite": _as_an_old_adbd}
        self.cable = self.network.call(
            self.open_link, lambda: socket.create_connection(("127.0.0.1", _ADBD_PORT)), **rewrite
        )
        self.serial = f"127.0.0.1:{self.cable.port}"
        self.address = f"adb://{self.serial}"
        self.adb("connect", self.serial)
        self.adb("-s", self.serial, "wait-for-device")
        path = str(self.folder / "adb.sock")
        self.link = self.open_link(
            lambda: self._dial(SERVER_PORT), listener=socket.create_server(path, family=socket.AF_UNIX)
        )
        self.env = {"ADB_SERVER_SOCKET": f"localfilesystem:{path}"}

    def adb(self, *arguments):
        """Runs the real client against this board's server."""
        options = {
            "env": self.server_env,
            "capture_output": True,
            "text": True,
            "check": True,
            "timeout": 60,
        }
        return self.network.call(subprocess.run, [self._adb, *arguments], **options).stdout

    def _dial(self, port):
        connection = self.network.call(socket.socket)
        try:
            connection.connect(("127.0.0.1", port))
        except OSError:
            connection.close()
            raise
        return connection

    def _start_adbd(self, root):
        # adbd always runs /bin/sh, so in its mounts that is a script which first reads the board's profile.
        real, login = self.folder / "sh", self.folder / "login"
        shutil.copy("/bin/sh", real)
        login.write_text(
            f'#!{real}\n[ "$RIG_LOGGED_IN" ] || {{ unset LD_LIBRARY_PATH; . {quote(str(self.profile))}; }}\n'
            f'RIG_LOGGED_IN=1 exec {real} "$@"\n'
        )
        login.chmod(0o755)
        enter = private_mounts(self.cleanup, f"mount --bind {login} /bin/sh")
        libraries = self.folder / "lib"
        libraries.mkdir()
        for library in root.glob("usr/lib/*/libprotobuf*"):
            (libraries / library.name).symlink_to(library)
        path = os.pathsep.join(map(str, [*root.glob("usr/lib/*/android"), libraries]))
        adbd = root / "usr/lib/android-sdk/platform-tools/adbd"
        self._start([*enter, adbd], {"ADBD_PORT": str(_ADBD_PORT), "LD_LIBRARY_PATH": path}, _ADBD_PORT)

    def _start(self, command, env, port):
        log = self.folder / f"{port}.log"
        with log.open("w") as output:
            server = self.network.call(
                subprocess.Popen,
                [program("setpriv", "util-linux"), "--pdeathsig=KILL", *command],
                env={"PATH": "/usr/bin:/bin", **env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.cleanup.callback(server.wait)
        self.cleanup.callback(server.kill)
        while True:
            assert server.poll() is None, log.read_text()
            try:
                return self._dial(port).close()
            except ConnectionRefusedError:
                time.sleep(0.01)


class RemoteAdbBoard(AdbBoard):
    """Only `.pc`, an SSH server inside the private network, can reach the adb server. `.link` leads to it."""

    def __init__(self, client):
        super().__init__()
        self.pc = OpenSshBoard(client, launch=lambda *a, **k: self.network.call(subprocess.Popen, *a, **k))
        self.cleanup.enter_context(self.pc.cleanup)
        self.via, self.link, self.env = self.pc.address, self.pc.link, self.pc.env
