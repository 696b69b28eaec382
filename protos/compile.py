"""Compiles the contract into ranon_agent/wire.desc and wire.pyi. With --check, only says if they are stale."""

import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

PROTOS = Path(__file__).parent
AGENT = PROTOS.parent / "agent" / "ranon_agent"


def _compiled() -> dict[Path, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"-I{PROTOS}", f"-o{folder}/wire.desc", f"--pyi_out={folder}"]
        if protoc.main(["protoc", *flags, "ranon/v1/agent.proto"]):
            sys.exit(1)
        return {
            AGENT / "wire.desc": Path(folder, "wire.desc").read_bytes(),
            AGENT / "wire.pyi": Path(folder, "ranon/v1/agent_pb2.pyi").read_bytes(),
        }


def main() -> None:
    for path, content in _compiled().items():
        if "--check" not in sys.argv:
            path.write_bytes(content)
        elif not path.exists() or path.read_bytes() != content:
            sys.exit(f"{path.name} is stale. Run: uv run python protos/compile.py")


if __name__ == "__main__":
    main()
