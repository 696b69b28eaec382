"""Runs a vendor's programs on this host, directly or behind a command such as `docker run` or `conda run`."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ranon.files.digests import file_sha256
from ranon.files.text import decode_text
from ranon.records.errors import LabError, UsageError
from ranon.runtimes.known_errors import last_words

PREFIX_VARIABLE = "RANON_TOOL_PREFIX"
_FOLDER_MARK = "{dir}"
# What shells, env, conda and container engines exit with when they could not start the program.
_NOT_STARTED = (125, 126, 127)
_VERSION_TIMEOUT_S = 300.0
_GRACE_S = 3.0


@dataclass(frozen=True)
class Tool:
    name: str
    fix: str  # How to get it.
    folders: Sequence[Path] = ()  # Looked in before the PATH. Behind a prefix only `name` counts.
    # Where given, what the tool then prints joins its identity: needed for a script that outlives upgrades.
    version_args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)  # Not set behind a prefix, which brings its own.


def shell_words(text: str, flag: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"Bad {flag}: {str(error).lower()}.", "Quote it as for a shell.") from None


def parse_prefix(given: str | None) -> list[str]:
    text = os.environ.get(PREFIX_VARIABLE, "") if given is None else given
    return shell_words(text.replace("\\", "\\\\") if os.name == "nt" else text, "--tool-prefix")


def _locate(tool: Tool) -> str:
    for folder in tool.folders:
        if found := shutil.which(tool.name, path=str(folder)):
            return os.path.abspath(found)
        if (folder / tool.name).is_file():
            raise LabError(f"{folder / tool.name} may not be run.", "Make it executable with chmod +x.")
    if found := shutil.which(tool.name):
        return os.path.abspath(found)
    raise LabError(
        f"{tool.name} is not installed on this host.",
        f"{tool.fix} If it is in a container or a conda environment, give --tool-prefix.",
    )


def _start_of(tool: Tool, prefix: Sequence[str], folder: Path) -> list[str]:
    if not prefix:
        return [_locate(tool)]
    program = shutil.which(os.path.expanduser(prefix[0]))
    if program is None:
        raise LabError(f"{prefix[0]}, which begins the tool prefix, is not installed.", "Correct the prefix.")
    rest = (word.replace(_FOLDER_MARK, str(folder)) for word in prefix[1:])
    return [os.path.abspath(program), *rest, tool.name]


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """Asks first, since a container's client passes on a request to end but not its own death."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    else:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(_GRACE_S)
    process.wait()


def run_tool(
    tool: Tool, args: Sequence[str], *, folder: Path, log: Path, timeout_s: float, prefix: Sequence[str] = ()
) -> tuple[int, str]:
    """Its exit status and all that it printed, which `log` keeps. A tool that cannot start or end raises."""
    argv = [*_start_of(tool, prefix, folder), *args]
    with log.open("wb") as output:
        try:
            process = subprocess.Popen(
                argv,
                cwd=folder,
                env={**os.environ, **({} if prefix else tool.env)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            why = "its interpreter is missing" if isinstance(error, FileNotFoundError) else error.strerror
            raise LabError(f"{argv[0]} cannot run on this host: {why}.", tool.fix) from error
        try:
            status = process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            _stop(process)
            raise LabError(f"{tool.name} did not end in time.", "Allow longer with --timeout.") from None
        except BaseException:
            _stop(process)
            raise
    text = decode_text(log.read_bytes())
    if status in _NOT_STARTED:
        where = f" behind `{shlex.join(prefix)}`" if prefix else ""
        raise LabError(f"{tool.name} could not be started{where}: {last_words(text) or status}.", tool.fix)
    return status, text


def identify(tool: Tool, prefix: Sequence[str]) -> list[str]:
    """What changes when the tool does. Raises LabError where it is missing."""
    if prefix:
        identity = [*prefix, tool.name]
    else:
        path = Path(_locate(tool)).resolve()
        identity = [str(path), file_sha256(path)]
    if prefix or tool.version_args:
        with tempfile.TemporaryDirectory(prefix="ranon-") as scratch:
            folder, args = Path(scratch), tool.version_args or ["--help"]
            _, text = run_tool(
                tool, args, folder=folder, log=folder / "log", timeout_s=_VERSION_TIMEOUT_S, prefix=prefix
            )
        identity.append(text.replace(scratch, ""))
    return identity
