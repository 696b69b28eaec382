"""The first code on a board. The host sends this text; it installs the bundle if need be, and starts the relay.

It cannot import the rest of the package until then. Each reply is one line that begins with the marker,
which lets the host skip whatever a login prints.
"""

import json
import os
import stat
import sys
from typing import Any, NoReturn

MARKER = "<ranon-agent>"


def say(**message: Any) -> None:
    sys.stdout.buffer.write(f"{MARKER}{json.dumps(message)}\n".encode())
    sys.stdout.buffer.flush()


def give_up(problem: str, fix: str, incomplete: bool = False) -> NoReturn:
    say(problem=problem, fix=fix, incomplete=incomplete)
    sys.exit(1)


def _default_home() -> str:
    user_home = os.environ.get("HOME") or "/"
    if user_home != "/" and os.access(user_home, os.W_OK) and os.stat(user_home).st_uid == os.getuid():
        return os.path.join(user_home, ".cache", "ranon-agent")
    scratch = "/tmp" if os.access("/tmp", os.W_OK) else "/data/local/tmp"
    return f"{scratch}/ranon-agent-{os.getuid()}"


def _own_folder(path: str) -> str:
    os.makedirs(path, mode=0o700, exist_ok=True)
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode) or status.st_uid != os.getuid():
        what = "is a link" if stat.S_ISLNK(status.st_mode) else "belongs to another user"
        give_up(f"its folder {path} {what}", "Set RANON_AGENT_HOME on the board to a folder of your own.")
    names = os.listdir(path)
    if names and "agents" not in names:
        # It holds somebody's other files, which must be neither hidden nor cleaned away.
        return _own_folder(os.path.join(path, "ranon-agent"))
    os.chmod(path, 0o700)
    os.makedirs(os.path.join(path, "agents"), exist_ok=True)
    return path


def _install(folder: str) -> None:
    import io
    import shutil
    import zipfile

    say(send=True)
    content = sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(4), "big"))
    scratch = f"{folder}.{os.getpid()}"
    try:
        zipfile.ZipFile(io.BytesIO(content)).extractall(scratch)
        os.rename(scratch, folder)
    except OSError:
        if not os.path.isdir(folder):  # Otherwise another host got there first.
            raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def main(version: str) -> None:
    home = os.path.abspath(os.path.expanduser(os.environ.get("RANON_AGENT_HOME") or _default_home()))
    try:
        home = _own_folder(home)
        bundle = os.path.join(home, "agents", version)
        if not os.path.isdir(bundle):
            _install(bundle)
        os.utime(bundle)
        sys.path.insert(0, bundle)
        from ranon_agent import relay

        connection = relay.connect(home)
    except ImportError as error:
        give_up(
            f"{sys.executable} lacks part of the standard library ({error})",
            "Install the whole of Python 3 on the board, or name another one with --python.",
            incomplete=True,
        )
    except OSError as error:
        give_up(
            f"it cannot write in {home} ({error.strerror})",
            "Make room there, or set RANON_AGENT_HOME on the board to another folder.",
        )
    say(ready=True, python=sys.executable, env=dict(os.environ))
    relay.pump(connection)
